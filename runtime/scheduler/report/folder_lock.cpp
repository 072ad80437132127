#include "runtime/scheduler/report/folder_lock.hpp"

#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/os/host.hpp"
#include "runtime/scheduler/report/metrics_file.hpp"
#include "runtime/scheduler/report/records.hpp"

namespace troupe::report {
namespace {

constexpr const char* in_use = " is in use by a job that is still running";

bool leads_to(const os::Path& path, const os::Descriptor& file) {
  struct stat named {};
  struct stat held {};
  return ::stat(path.c_str(), &named) == 0 && ::fstat(file.number(), &held) == 0 &&
         named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

/// What stands in for a lock. None if the run's last scheduler is on another host.
std::optional<bool> scheduler_runs_here(const job::RunFiles& files) {
  const std::optional<StoredMembers> members = read_members(files.members());
  if (!members) return false;
  if (members->host != os::host_name()) return std::nullopt;
  return members->pid != ::getpid() && os::is_running(members->pid);
}

}  // namespace

bool is_in_use(const job::RunFiles& files) {
  const os::Descriptor lock(::open(files.lock().c_str(), O_RDONLY | O_CLOEXEC));
  if (lock.number() < 0 || ::flock(lock.number(), LOCK_SH | LOCK_NB) == 0) return false;
  if (errno == EWOULDBLOCK) return true;
  const std::optional<bool> runs = scheduler_runs_here(files);
  return runs ? *runs : !read_history(files.metrics()).end;
}

// A scheduler that has just been killed, or a command that only looks, holds it for a moment more.
FolderLock::FolderLock(job::RunFiles files)
    : files_(std::move(files)), folder_(::open(files_.folder.c_str(), O_PATH | O_CLOEXEC)) {
  constexpr int most_attempts = 50;
  constexpr std::chrono::milliseconds pause{20};
  open_file(O_CREAT);
  for (int attempt = 1; ::flock(file_.number(), LOCK_EX | LOCK_NB) != 0; ++attempt) {
    is_enforced_ = errno == EWOULDBLOCK;
    if (!is_enforced_ && scheduler_runs_here(files_) != true) {
      ::unlink(files_.lock().c_str());
      open_file(O_CREAT | O_EXCL);
      return;
    }
    if (attempt == most_attempts) throw InputError(in_use);
    std::this_thread::sleep_for(pause);
  }
}

void FolderLock::open_file(int flags) {
  os::Descriptor file(::open(files_.lock().c_str(), O_RDWR | O_CLOEXEC | flags, 0666));
  if (file.number() < 0) throw InputError(concat(" cannot be written: ", std::strerror(errno)));
  file_ = std::move(file);
}

void FolderLock::check() {
  if (leads_to(files_.lock(), file_)) return;
  const std::string name = printable(files_.folder.string());
  if (!leads_to(files_.folder, folder_)) {
    throw std::runtime_error(name +
                             " was removed or moved, so the job ends and writes no more; "
                             "to go on with a moved run, give its new place as output");
  }
  try {
    open_file(O_CREAT | O_EXCL);  // only the lock's own file has been cleared away
    ::flock(file_.number(), LOCK_EX | LOCK_NB);
  } catch (const InputError&) {
    throw std::runtime_error(name + " has been taken over by another job, so this one ends");
  }
}

}  // namespace troupe::report
