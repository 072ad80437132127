#include "runtime/os/scratch.hpp"

#include <cstdlib>
#include <string>
#include <system_error>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "messages/text.hpp"
#include "runtime/os/host.hpp"

namespace troupe::os {
namespace {

namespace fs = std::filesystem;

/// Of this host's folders. Where hosts share a TMPDIR, one may not see another's locks.
std::string own_prefix() {
  return concat("troupe-scratch-", std::hex, std::hash<std::string>()(host_name()), '-');
}

Descriptor open_folder(const Path& path) {
  return Descriptor(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

}  // namespace

ScratchFolder::ScratchFolder() {
  std::string name = fs::temp_directory_path() / (own_prefix() + "XXXXXX");
  if (!::mkdtemp(name.data())) throw_system_error("cannot make " + name);
  path_ = name;
  lock_ = open_folder(path_);
  ::flock(lock_.number(), LOCK_EX);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void ScratchFolder::sweep() {
  const std::string prefix = own_prefix();
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::temp_directory_path())) {
    // An empty one may be so new that it is not locked yet.
    if (!entry.path().filename().string().starts_with(prefix) || fs::is_empty(entry, ignored))
      continue;
    const Descriptor folder = open_folder(entry);
    struct stat status {};
    if (::fstat(folder.number(), &status) == 0 && status.st_uid == ::geteuid() &&
        ::flock(folder.number(), LOCK_EX | LOCK_NB) == 0) {
      fs::remove_all(entry, ignored);
    }
  }
}

}  // namespace troupe::os
