#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "runtime/report/console.hpp"
#include "runtime/report/records.hpp"
#include "runtime/report/run_folder.hpp"

namespace troupe::report {

/// Writes the scheduler's events to the run folder and the console. It blocks on the disk, so it
/// runs outside the actors. Errors are `std::system_error`s that name the file.
class Publisher {
 public:
  /// Has the published model write some text, if it is of a kind that can.
  using Sampler = std::function<std::optional<std::string>(const job::Job&, const os::Path& model)>;

  Publisher(const RunFolder& folder, job::Job job, SchedulerInfo scheduler, Sampler sampler);

  void publish(const std::deque<events::Event>& events);

  Console& console() { return console_; }
  /// How the job ended, once it has.
  std::optional<ExitStatus> status() const { return status_; }

 private:
  void on(const events::Planned& planned);
  void on(const events::Stepped& stepped);
  void on(const events::Evaluated& evaluated) { console_.show(evaluated); }
  void on(const events::MemberLost& /*lost*/) {}  // the end of the job follows, and names it
  void on(const events::Notice& notice) { console_.warn("notice: " + notice.text); }
  void on(const events::Sample& sample) { console_.show(sample); }
  void on(const events::Ended& ended);
  void record(const events::Event& event);
  void write_metrics();
  void publish_model();
  void record_sample();

  const job::RunFiles& files_;
  job::Job job_;
  SchedulerInfo scheduler_;
  Sampler sampler_;
  events::Planned planned_;
  Step skipped_steps_ = 0;
  std::string unwritten_;
  std::set<std::string> noticed_;
  os::OutputFile metrics_;
  Console console_;
  std::optional<ExitStatus> status_;
};

}  // namespace troupe::report
