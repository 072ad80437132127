#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "messages/events.hpp"
#include "runtime/job/job.hpp"
#include "runtime/os/files.hpp"
#include "runtime/scheduler/report/printer.hpp"
#include "runtime/worker/watch/readings.hpp"

namespace troupe::report {

/// Tells the user how a run goes: on a terminal with a progress bar, elsewhere in plain lines.
/// The plain lines go to the log either way.
class Console {
 public:
  /// The job must outlive it.
  Console(os::Path log_file, const job::Job& job, Step last_step);

  void say(const std::string& line);
  /// Says it on standard error.
  void warn(const std::string& line);
  /// Says it only in the log. A log that cannot be written is no reason to end a run.
  void log(const std::string& line);

  void show(const events::Planned& planned);
  void show(const events::Stepped& stepped);
  void show(const events::Evaluated& evaluated);
  void show(const events::MemberLost& lost);
  void show(const events::MemberLeft& left);
  void show(const events::Recovered& recovered);
  void show(const events::Observed& observed);
  void show(const events::Sample& sample);

  /// What the steps so far have sent, if anything, and how much of their time they computed.
  void show_traffic();
  /// Seconds from the first step to the last so far.
  double training_seconds() const;

 private:
  /// Steps since a figure was last shown.
  struct Stretch {
    double start_time = 0;
    double loss = 0;
    std::int64_t losses = 0;
    std::int64_t samples = 0;
    std::vector<Total> named_losses;

    void add(const events::Stepped& stepped);
  };

  void show_mesh(const events::Planned& planned);
  void show_tables(const events::Planned& planned);
  void show_timings(const watch::Timings& timings, int rank, Step step);
  std::string extent(const events::Planned& planned) const;
  std::string status(const events::Stepped& stepped, const Stretch& stretch) const;
  void draw_bar(const events::Stepped& stepped);
  void clear_bar();

  const job::Job& job_;
  Printer printer_;
  os::Path log_file_;
  bool on_terminal_;
  bool bar_shown_ = false;
  Step last_step_;
  std::optional<StepReport> first_;  ///< of this generation
  std::optional<double> first_time_;
  double latest_time_ = 0;
  std::int64_t wire_bytes_ = 0;
  double step_seconds_ = 0;
  double idle_seconds_ = 0;
  Stretch for_bar_;
  Stretch for_line_;
};

}  // namespace troupe::report
