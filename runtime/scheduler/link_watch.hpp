#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/protocol.hpp"
#include "runtime/scheduler/layout.hpp"

namespace troupe::scheduler {

/// Finds that the link between hosts holds a job back. With a slow worker the others wait; with a
/// slow link all of them do, and for longer than a pipeline's schedule explains.
class LinkWatch {
 public:
  /// The job must outlive it.
  LinkWatch(const job::Job& job, const Layout& layout);

  /// What to tell the user, at most once.
  std::optional<std::string> record(const one_step_done& report);

 private:
  struct Times {
    Step steps = 0;
    double seconds = 0;
    double idle_seconds = 0;
  };

  std::string advice() const;

  const job::Job& job_;
  const Mesh mesh_;
  double most_idle_share_ = 0;
  std::vector<Times> times_;  ///< by rank; empty if there is nothing to say, or no more
  std::size_t well_measured_ = 0;
};

}  // namespace troupe::scheduler
