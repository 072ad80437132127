#include "runtime/comm/shm/layout.hpp"

#include <algorithm>

namespace troupe::comm::shm {
namespace {

constexpr std::size_t page_bytes = 4096;
/// A rank's channels to all its peers share this much, down to a page for each slot.
constexpr std::size_t sending_bytes = 1 << 20;

std::size_t channel_slot_bytes_for(int ranks) {
  const auto pages = sending_bytes / page_bytes / Layout::channel_slots / std::max(ranks - 1, 1);
  return std::max<std::size_t>(pages, 1) * page_bytes;
}

}  // namespace

Layout::Layout(std::byte* base, int ranks)
    : base_(base),
      ranks_(ranks),
      channel_slot_bytes_(channel_slot_bytes_for(ranks)),
      channel_bytes_(sizeof(Counter) + channel_slots * (sizeof(Slot) + channel_slot_bytes_)),
      area_bytes_(words_bytes + 2 * round_stride + (ranks - 1) * channel_bytes_) {}

std::size_t Layout::segment_bytes(int ranks) {
  return sizeof(Header) + ranks * Layout(nullptr, ranks).area_bytes_;
}

Slot& Layout::channel_slot(int sender, int receiver, std::uint64_t chunk) const {
  const auto offset = chunk % channel_slots * (sizeof(Slot) + channel_slot_bytes_);
  return *reinterpret_cast<Slot*>(channel(sender, receiver) + sizeof(Counter) + offset);
}

Counter& Layout::chunks_taken(int sender, int receiver) const {
  return *reinterpret_cast<Counter*>(channel(sender, receiver));
}

std::byte* Layout::channel(int sender, int receiver) const {
  const int index = receiver < sender ? receiver : receiver - 1;
  return area(sender) + words_bytes + 2 * round_stride + index * channel_bytes_;
}

}  // namespace troupe::comm::shm
