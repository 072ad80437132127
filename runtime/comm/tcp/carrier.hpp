#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "runtime/comm/shm/group.hpp"
#include "runtime/comm/tcp/team.hpp"

namespace troupe::comm::tcp {

/// Carries out a group's operations, blocking. With segments it works on two levels: reductions,
/// broadcasts and barriers go through one leader on each host, and sends inside a host stay there.
/// One thread runs the collectives, and one each direction to each peer.
class Carrier {
 public:
  /// Every rank gives a segment, or none does.
  Carrier(const GroupOptions& options, std::optional<shm::Segment> segment,
          Clock::time_point deadline, std::function<void(const Error&)> on_failure);

  std::string_view transport() const { return leaders_.empty() ? "gloo" : "shm+gloo"; }
  Mesh& mesh() { return mesh_; }

  /// Throws `Error`.
  void run(const Request& request);
  /// Makes every `run` throw, here and on the other ranks.
  void fail(const Error& error);
  /// Asks the other ranks why an overdue call has not completed.
  Error explain_delay(const Call& call);

 private:
  void transfer(const Request& request);
  void check_on_host(const Call& call);
  void run_on_two_levels(const Request& request);
  void all_reduce_on_two_levels(Call call, std::byte* data, int tag);
  void run_on_host(Call call, CallKind kind, int root, std::byte* data);
  int place_on_host(int rank) const;

  std::chrono::milliseconds timeout_;
  bool check_calls_;
  Mesh mesh_;
  Team everyone_;

  std::vector<int> leaders_;  // by host, its first rank
  std::vector<int> host_of_;  // by rank
  std::vector<int> neighbours_;
  std::unique_ptr<shm::ShmGroup> host_;  // null on a rank that is alone there
  std::optional<Team> across_;           // on a leader
  std::vector<std::byte> scratch_;
};

}  // namespace troupe::comm::tcp
