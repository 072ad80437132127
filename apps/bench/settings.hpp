#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "runtime/comm/backend.hpp"
#include "runtime/comm/call.hpp"
#include "runtime/os/endpoint.hpp"

namespace troupe::bench {

enum class Command { verify, collectives, abort };
enum class Transport { automatic, shm, gloo, nccl };
/// Who starts the ranks, or has started this one.
enum class Start { here, on_agents, by_agent, by_launcher };

/// The command line of `cluster-bench`.
struct Settings {
  Command command = Command::verify;
  int ranks = 0;
  Transport transport = Transport::automatic;
  int hosts = 1;  ///< that the ranks pretend to be on
  comm::Progress progress = comm::Progress::caller;
  std::chrono::milliseconds timeout{};
  bool json = false;

  Start start = Start::here;
  std::vector<os::Endpoint> agents;
  std::vector<std::string> for_ranks;  ///< the arguments that ranks on agents get too
  int rank = 0;                        ///< under an agent
  std::optional<os::Endpoint> scheduler;
  std::string key;
  std::string interface;

  std::size_t large_bytes = 0;  ///< for `verify`; 0 leaves the large cases out

  comm::CallKind operation = comm::CallKind::all_reduce;
  comm::DataType type = comm::DataType::float32;
  std::vector<std::size_t> bytes;
  double seconds = 0;  ///< to measure each size for
};

/// Throws `InputError` if the command cannot run on so many.
void check_ranks(const Settings& settings, int ranks);

/// Empty if it has answered `--help` or `--version`. Throws `InputError`.
std::optional<Settings> read_settings(int argc, const char* const* argv);

}  // namespace troupe::bench
