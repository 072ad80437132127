#pragma once

#include <cstdlib>
#include <string>
#include <system_error>

#include "runtime/os/files.hpp"

namespace troupe::os {

/// A new folder under TMPDIR that only this user can read. It is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = std::filesystem::temp_directory_path() / "troupe-XXXXXX";
    if (!::mkdtemp(name.data())) throw_system_error("cannot make " + name);
    path_ = name;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace troupe::os
