#pragma once

#include "runtime/os/files.hpp"

namespace troupe::os {

/// A new folder under TMPDIR that only this user can read. It is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const Path& path() const { return path_; }

  /// Removes those that killed processes of this user have left, on this host.
  static void sweep();

 private:
  Path path_;
  Descriptor lock_;  ///< shows that it is in use
};

}  // namespace troupe::os
