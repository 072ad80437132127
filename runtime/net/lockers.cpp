#include "runtime/net/lockers.hpp"

#include <array>
#include <atomic>

#include <sys/mman.h>
#include <sys/resource.h>

namespace troupe::net {

/// New memory is all zeros, which is every locker free.
struct Lockers::Hall {
  struct alignas(64) Locker {
    std::atomic<bool> is_taken;
    alignas(64) std::array<std::byte, bytes_each> contents;
  };

  std::array<std::array<Locker, count>, 2> by_sender;
};

os::Descriptor Lockers::make_memory() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof(Hall)) return {};
  os::Descriptor memory(::memfd_create("troupe-lockers", MFD_CLOEXEC));
  if (::ftruncate(memory.number(), sizeof(Hall)) != 0) return {};
  return memory;
}

std::optional<Lockers> Lockers::in(const os::Descriptor& memory, End end) {
  if (::lseek(memory.number(), 0, SEEK_END) != sizeof(Hall)) return std::nullopt;
  void* start =
      ::mmap(nullptr, sizeof(Hall), PROT_READ | PROT_WRITE, MAP_SHARED, memory.number(), 0);
  if (start == MAP_FAILED) return std::nullopt;
  return Lockers({static_cast<Hall*>(start), [](Hall* hall) { ::munmap(hall, sizeof(Hall)); }},
                 end);
}

Lockers::Lockers(std::shared_ptr<Hall> hall, End end)
    : hall_(std::move(hall)), own_side_(end == End::caller ? 0 : 1) {}

// The first that is free, so that as few as possible are ever touched.
std::optional<std::size_t> Lockers::take(std::size_t bytes) {
  for (std::size_t number = 0; bytes <= bytes_each && number < count; ++number) {
    if (!hall_->by_sender[own_side_][number].is_taken.exchange(true)) return number;
  }
  return std::nullopt;
}

std::span<std::byte> Lockers::outgoing(std::size_t number) {
  return hall_->by_sender[own_side_].at(number).contents;
}

std::span<const std::byte> Lockers::incoming(std::size_t number) const {
  return hall_->by_sender[1 - own_side_].at(number).contents;
}

void Lockers::give_back(std::size_t number) {
  hall_->by_sender[1 - own_side_].at(number).is_taken = false;
}

}  // namespace troupe::net
