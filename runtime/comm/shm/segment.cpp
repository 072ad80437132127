// A host's first rank makes a memfd, and every rank a pipe. The others open them through /proc, so
// nothing listens, and the kernel lets in only processes of the same user.

#include "runtime/comm/shm/segment.hpp"

#include <array>
#include <cerrno>
#include <sstream>
#include <system_error>

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "messages/text.hpp"
#include "runtime/comm/joining.hpp"
#include "runtime/comm/shm/layout.hpp"

namespace troupe::comm::shm {
namespace {

[[noreturn]] void fail(const std::string& what, int code = errno) {
  throw std::system_error(code, std::generic_category(), "cannot " + what);
}

/// Words with which another process can open `file`.
std::string advertise(const os::Descriptor& file) {
  struct stat status = {};
  if (::fstat(file.number(), &status) != 0) fail("inspect a file");
  return concat(::getpid(), ' ', file.number(), ' ', status.st_dev, ' ', status.st_ino, ' ');
}

os::Descriptor open_advertised(std::istream& words, int flags) {
  pid_t process = 0;
  int number = 0;
  dev_t device = 0;
  ino_t inode = 0;
  words >> process >> number >> device >> inode;
  const auto path = concat("/proc/", process, "/fd/", number);
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) fail("reach " + path);
  // In another container the same numbers may lead to a stranger's file.
  if (status.st_dev != device || status.st_ino != inode) fail("reach " + path, ESRCH);
  os::Descriptor file(::open(path.c_str(), flags | O_CLOEXEC));
  if (file.number() < 0) fail("open " + path);
  return file;
}

/// Reserving now turns a shortage into an error here, and not into a signal in some later step.
os::Descriptor reserve(std::size_t bytes) {
  const auto what = concat("reserve ", bytes, " bytes of shared memory");
  rlimit limit = {};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) fail(what, EFBIG);
  os::Descriptor file(::memfd_create("troupe-group", MFD_CLOEXEC));
  if (file.number() < 0) fail(what);
  while (::fallocate(file.number(), 0, 0, static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR) fail(what);
  }
  return file;
}

std::shared_ptr<std::byte> map(const os::Descriptor& file, std::size_t bytes) {
  void* base =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.number(), 0);
  if (base == MAP_FAILED) fail(concat("map ", bytes, " bytes of shared memory"));
  return {static_cast<std::byte*>(base), [bytes](std::byte* memory) { ::munmap(memory, bytes); }};
}

/// One rank's side of sharing a segment. Its steps throw `std::system_error`.
class Handshake {
 public:
  explicit Handshake(const GroupOptions& options)
      : signature_(std::hash<std::string>()(options.id) | 1U) {
    for (int rank = 0; rank < std::ssize(options.hosts); ++rank) {
      if (rank == options.rank) segment_.index = size();
      if (options.hosts[rank] == options.hosts[options.rank]) segment_.members.push_back(rank);
    }
  }

  std::string offer() {
    if (size() == 1) return "";
    std::array<int, 2> ends = {};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail("make a pipe");
    lifeline_ = os::Descriptor(ends[0]);
    segment_.heartbeat = os::Descriptor(ends[1]);
    if (segment_.index != 0) return advertise(lifeline_);

    file_ = reserve(Layout::segment_bytes(size()));
    map_file().signature = signature_;
    return advertise(lifeline_) + advertise(file_);
  }

  void accept(const std::vector<std::string>& offers) {
    if (size() == 1) return;
    for (const int member : segment_.members) {
      // A member with no offer reports its own obstacle, which is the one to show.
      if (offers[member].empty()) return;
      std::istringstream words(offers[member]);
      segment_.lifelines.push_back(open_advertised(words, O_RDONLY | O_NONBLOCK));
      if (segment_.memory) continue;
      file_ = open_advertised(words, O_RDWR);
      if (map_file().signature != signature_) fail("find the group's segment", ESRCH);
    }
  }

  Segment finish() { return std::move(segment_); }

 private:
  int size() const { return static_cast<int>(segment_.members.size()); }

  Header& map_file() {
    segment_.memory = map(file_, Layout::segment_bytes(size()));
    return Layout(segment_.memory.get(), size()).header();
  }

  std::uint64_t signature_;
  Segment segment_;
  os::Descriptor lifeline_;
  os::Descriptor file_;
};

}  // namespace

bool Segment::is_gone(int member) const {
  pollfd lifeline = {lifelines[member].number(), POLLIN, 0};
  return ::poll(&lifeline, 1, 0) > 0;
}

Sharing share_memory(const GroupOptions& options, Clock::time_point deadline) {
  Handshake handshake(options);
  std::string obstacle;
  const auto attempt = [&](const auto& step) {
    try {
      if (obstacle.empty()) step();
    } catch (const std::system_error& error) {
      obstacle = concat("rank ", options.rank, ' ', error.what());
    }
  };

  std::string offer;
  attempt([&] { offer = handshake.offer(); });
  const auto offers = exchange(options, "shm/offer", offer, deadline);
  attempt([&] { handshake.accept(offers); });
  for (auto& theirs : exchange(options, "shm/obstacle", obstacle, deadline)) {
    if (!theirs.empty()) return {.obstacle = std::move(theirs)};
  }
  return {.segment = handshake.finish()};
}

}  // namespace troupe::comm::shm
