#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/events.hpp"
#include "messages/journal.hpp"
#include "runtime/job/facts.hpp"
#include "runtime/os/files.hpp"
#include "runtime/scheduler/report/companions.hpp"
#include "runtime/scheduler/report/folder_lock.hpp"
#include "runtime/scheduler/report/inputs.hpp"
#include "runtime/scheduler/report/metrics_file.hpp"

namespace troupe::report {

enum class IfPresent { keep, overwrite };

/// The checkpoint that `checkpoint.from` names. Throws `InputError` unless it fits the model.
os::Path find_starting_point(const job::Job& job, const job::Facts& facts,
                             std::vector<std::string>& notices);

/// A run's output folder, locked for this process alone.
class RunFolder {
 public:
  /// Makes the folder if need be, and changes nothing in it. Throws `InputError` if it is in use,
  /// holds something that `job` may not replace or go on from, or `checkpoint.from` does not fit.
  RunFolder(const job::Job& job, const job::Facts& facts, Step last_step, IfPresent if_present,
            Companions companions = {});

  const job::RunFiles& files() const { return files_; }
  Step last_step() const { return last_step_; }
  /// Of the training set.
  std::int64_t samples() const { return samples_; }
  bool has_frozen_part() const { return inputs_.script && inputs_.script->has_frozen; }
  /// Whether it holds this job, run to its end, with no step left to add.
  bool is_finished() const { return finished_; }
  /// For the user to read if the run is finished. Otherwise a `Publisher` says them.
  const std::vector<std::string>& notices() const { return notices_; }

  /// What earlier schedulers left; nothing, if it is to be overwritten.
  const events::Past& past() const { return past_; }
  const StoredHistory& history() const { return history_; }

  /// Readies the folder for a `Publisher`. Nothing in it is touched before this. The job may
  /// have gained a placement since.
  void begin(const job::Job& job);
  /// Throws if the folder is no longer this job's, and makes again what has been cleared from it.
  void check();

 private:
  void protect_other_files(const job::Job& job) const;
  void protect_inputs(const job::Job& job) const;
  void lock(const job::Job& job);
  void compare_with_stored(const job::Job& job);
  void check_extent(const job::Job& job);
  void note_change_of_rate(const job::Job& job, const job::Job& stored);
  void check_same_start(const job::Job& job) const;

  job::RunFiles files_;
  Step last_step_;
  std::int64_t samples_;
  IfPresent if_present_;
  Companions companions_;
  Inputs inputs_;
  std::optional<FolderLock> lock_;
  bool finished_ = false;
  std::vector<std::string> notices_;
  StoredHistory history_;
  events::Past past_;
  std::vector<Step> saved_steps_;
  os::Path starting_point_;
};

void write_journal(const os::Path& file, const Journal& journal);

/// Less the members of this host that have ended. Empty if it is missing or damaged, which only
/// means that no state in memory is trusted. Throws `InputError` if it is of a later format.
Journal read_journal(const os::Path& file);

}  // namespace troupe::report
