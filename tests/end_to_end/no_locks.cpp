// Preloaded, it makes every file system refuse locks, as Lustre and NFS can.

#include <cerrno>

extern "C" [[gnu::visibility("default")]] int flock(int /*descriptor*/, int /*operation*/) {
  errno = ENOSYS;
  return -1;
}
