#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "messages/events.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/os/files.hpp"

namespace troupe::report {

/// What a run's metrics.jsonl says of it.
struct StoredHistory {
  Step step = 0;
  std::vector<events::Evaluated> evaluations;
  std::optional<events::Ended> end;  ///< unless the run has gone on since
  bool is_torn = false;              ///< some line is not whole, as after a crash
  Step last_step = 0;                ///< that the run was to reach
  double loss = NAN;                 ///< of `step`
};

/// Empty if there is no such file. Throws `InputError` if it is of a later format.
StoredHistory read_history(const os::Path& file);

/// The history, as it is written. Errors are `std::system_error`s that name the file.
class MetricsFile {
 public:
  /// Drops the lines that are not whole.
  MetricsFile(const job::RunFiles& files, const StoredHistory& stored);

  /// The last one that it has.
  Step step() const { return step_; }
  /// Goes on with what is left, if something else has shortened or removed the file.
  bool reopen_if_cut();

  /// Keeps the event's line, if it has one, until the next `write`.
  void add(const events::Event& event);
  void write();
  void sync();
  /// Moves what tells of later steps than this out of the history, and into the logs.
  void rewind(Step step);

 private:
  void open();
  void rewrite_up_to(Step step);

  const job::RunFiles& files_;
  std::optional<os::OutputFile> file_;
  std::uintmax_t bytes_ = 0;
  std::string unwritten_;
  Step step_;
};

}  // namespace troupe::report
