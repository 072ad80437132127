#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/job/job.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/os/files.hpp"
#include "runtime/report/inputs.hpp"

namespace troupe::report {

enum class IfPresent { keep, overwrite };

/// A run's output folder, locked for this process alone.
class RunFolder {
 public:
  /// Makes the folder if need be, and changes nothing in it. Throws `InputError` if it is in use,
  /// or holds something that `job` may not replace. `companions` are the files that go beside the
  /// model, by name; `begin` writes them.
  RunFolder(const job::Job& job, IfPresent if_present,
            std::map<std::string, std::string> companions = {});

  const job::RunFiles& files() const { return files_; }
  /// Whether it holds this very job, run to its end.
  bool is_finished() const { return finished_; }

  /// Clears the way for a run from its first step. Returns a notice if an earlier attempt was
  /// there.
  std::optional<std::string> begin();

 private:
  void compare_with_stored(const job::Job& job);
  void protect_inputs(const job::Job& job) const;
  void replace_companions() const;

  job::RunFiles files_;
  IfPresent if_present_;
  std::map<std::string, std::string> companions_;
  Inputs inputs_;
  os::Descriptor lock_;
  bool finished_ = false;
};

}  // namespace troupe::report
