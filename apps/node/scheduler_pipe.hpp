#pragma once

// What a scheduler tells the local role that supervises it, over a pipe.

#include <string>
#include <variant>
#include <vector>

#include "messages/events.hpp"
#include "runtime/os/descriptor.hpp"

namespace troupe::apps {

/// Comes first, once it listens and has begun the run's folder.
struct Announcement {
  std::string address;
  std::string job_digest;
  std::string output;
  Step step = 0;  ///< that the history had reached
  std::int64_t max_restarts = 0;
  double grace_seconds = 0;
};

using SchedulerUpdate = std::variant<Announcement, events::Staffing>;

/// To a pipe. A reader that has gone is no error.
void write_line(int descriptor, std::string line);

/// A supervisor that is gone takes its scheduler with it, so a failure is ignored.
void post(int descriptor, const SchedulerUpdate& update);

class UpdateReader {
 public:
  /// The pipe must not block.
  explicit UpdateReader(os::Descriptor pipe = {}) : pipe_(std::move(pipe)) {}

  /// -1 once the pipe has closed.
  int descriptor() const { return pipe_.number(); }
  /// The whole ones that have arrived.
  std::vector<SchedulerUpdate> read();

 private:
  os::Descriptor pipe_;
  std::string pending_;
};

}  // namespace troupe::apps
