#pragma once

#include <deque>
#include <optional>
#include <string>

#include "runtime/report/console.hpp"
#include "runtime/report/records.hpp"
#include "runtime/report/run_folder.hpp"

namespace troupe::report {

/// Writes the scheduler's events to the run folder and the console. It blocks on the disk, so it
/// runs outside the actors. Errors are `std::system_error`s that name the file.
class Publisher {
 public:
  Publisher(const RunFolder& folder, job::Job job, SchedulerInfo scheduler);

  void publish(const std::deque<events::Event>& events);

  Console& console() { return console_; }
  /// How the job ended, once it has.
  std::optional<ExitStatus> status() const { return status_; }

 private:
  void on(const events::Planned& planned);
  void on(const events::Stepped& stepped) { console_.show(stepped); }
  void on(const events::Evaluated& evaluated) { console_.show(evaluated); }
  void on(const events::MemberLost& /*lost*/) {}  // the end of the job follows, and names it
  void on(const events::Notice& notice) { console_.warn("notice: " + notice.text); }
  void on(const events::Ended& ended);
  void publish_model();

  const job::RunFiles& files_;
  job::Job job_;
  SchedulerInfo scheduler_;
  events::Planned planned_;
  os::OutputFile metrics_;
  Console console_;
  std::optional<ExitStatus> status_;
};

}  // namespace troupe::report
