#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <vector>

#include "runtime/comm/backend.hpp"
#include "runtime/comm/call.hpp"

namespace troupe::bench {

enum class Command { verify, collectives, abort };
enum class Transport { automatic, shm, gloo, nccl };

/// The command line of `cluster-bench`.
struct Settings {
  Command command = Command::verify;
  int ranks = 0;
  Transport transport = Transport::automatic;
  int hosts = 1;  ///< that the ranks pretend to be on
  comm::Progress progress = comm::Progress::caller;
  std::chrono::milliseconds timeout{};
  bool json = false;

  std::size_t large_bytes = 0;  ///< for `verify`; 0 leaves the large cases out

  comm::CallKind operation = comm::CallKind::all_reduce;
  comm::DataType type = comm::DataType::float32;
  std::vector<std::size_t> bytes;
  double seconds = 0;  ///< to measure each size for
};

/// Empty if it has answered `--help` or `--version`. Throws `InputError`.
std::optional<Settings> read_settings(int argc, const char* const* argv);

}  // namespace troupe::bench
