#pragma once

#include "runtime/job/run_files.hpp"
#include "runtime/os/files.hpp"

namespace troupe::report {

/// Whether a scheduler holds that folder now.
bool is_in_use(const job::RunFiles& files);

/// One scheduler's hold on an output folder. Where the file system refuses locks, a second job on
/// another host takes the folder over, and the first then ends at its next `check`.
class FolderLock {
 public:
  /// Throws `InputError`, with a cause that follows the folder's name.
  explicit FolderLock(job::RunFiles files);

  /// Whether the file system keeps others out.
  bool is_enforced() const { return is_enforced_; }
  /// Throws unless the path still leads to the folder that was locked, and no other job has it.
  void check();

 private:
  void open_file(int flags);

  job::RunFiles files_;
  // While these are open, no new file gets the identity of either.
  os::Descriptor folder_;
  os::Descriptor file_;
  bool is_enforced_ = true;
};

}  // namespace troupe::report
