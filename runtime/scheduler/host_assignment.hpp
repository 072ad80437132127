#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "messages/events.hpp"

namespace troupe::scheduler {

/// Which of `cluster.hosts` runs how many of the job's processes.
///
/// 1. A host keeps the members that it has. Each vacancy goes to the host with the fewest for its
///    size, which is its GPUs if it has any.
/// 2. A host that is out of reach keeps its vacancies for when it is back, rather than crowding the
///    others. Only if the job could not go on without them are they given away.
/// 3. Before the job is under way, nothing is dealt until all hosts have answered with their sizes.
class HostAssignment {
 public:
  explicit HostAssignment(int hosts) : hosts_(hosts) {}

  void on(const events::Staffing& staffing);
  void set_size(int host, int gpus) { hosts_.at(host).gpus = gpus; }
  void set_reachable(int host, bool is_reachable) { hosts_.at(host).is_reachable = is_reachable; }
  bool is_reachable(int host) const { return hosts_.at(host).is_reachable; }
  /// Whether the job has had a generation.
  bool is_under_way() const { return wanted_.fewest_workers > 0; }

  /// By host. Each has all its members that are ready, as it may have missed the last, and
  /// those that were lost since then.
  std::vector<events::Staffing> take();

 private:
  struct Host {
    int gpus = 0;
    bool is_reachable = false;
    std::map<MemberId, Member> members;
    std::vector<Member> lost;
  };

  std::vector<std::int64_t> deal(const std::string& role, std::int64_t wanted) const;

  std::vector<Host> hosts_;
  events::Staffing wanted_;
};

}  // namespace troupe::scheduler
