#include "runtime/net/shared_slots.hpp"

#include <array>
#include <atomic>

#include <sys/mman.h>
#include <sys/resource.h>

namespace troupe::net {

/// New memory is all zeros, which is every slot free.
struct SharedSlots::Memory {
  struct alignas(64) Slot {
    std::atomic<bool> is_taken;
    alignas(64) std::array<std::byte, bytes_each> contents;
  };

  std::array<std::array<Slot, count>, 2> by_sender;
};

os::Descriptor SharedSlots::make_memory() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof(Memory)) return {};
  os::Descriptor memory(::memfd_create("troupe-slots", MFD_CLOEXEC));
  if (::ftruncate(memory.number(), sizeof(Memory)) != 0) return {};
  return memory;
}

std::optional<SharedSlots> SharedSlots::in(const os::Descriptor& memory, End end) {
  if (::lseek(memory.number(), 0, SEEK_END) != sizeof(Memory)) return std::nullopt;
  void* start =
      ::mmap(nullptr, sizeof(Memory), PROT_READ | PROT_WRITE, MAP_SHARED, memory.number(), 0);
  if (start == MAP_FAILED) return std::nullopt;
  return SharedSlots(
      {static_cast<Memory*>(start), [](Memory* shared) { ::munmap(shared, sizeof(Memory)); }}, end);
}

SharedSlots::SharedSlots(std::shared_ptr<Memory> shared, End end)
    : shared_(std::move(shared)), own_side_(end == End::caller ? 0 : 1) {}

// The first that is free, so that as few as possible are ever touched.
std::optional<std::size_t> SharedSlots::take(std::size_t bytes) {
  for (std::size_t number = 0; bytes <= bytes_each && number < count; ++number) {
    if (!shared_->by_sender[own_side_][number].is_taken.exchange(true)) return number;
  }
  return std::nullopt;
}

std::span<std::byte> SharedSlots::outgoing(std::size_t number) {
  return shared_->by_sender[own_side_].at(number).contents;
}

std::span<const std::byte> SharedSlots::incoming(std::size_t number) const {
  return shared_->by_sender[1 - own_side_].at(number).contents;
}

void SharedSlots::give_back(std::size_t number) {
  shared_->by_sender[1 - own_side_].at(number).is_taken = false;
}

}  // namespace troupe::net
