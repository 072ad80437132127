#pragma once

// What lies where in a group's segment. A segment starts as zeros, and that is a valid state.
// Apart from the wake signal and the alarm, every byte has one writer at a time.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "runtime/comm/call.hpp"
#include "runtime/comm/failure.hpp"
#include "runtime/comm/shm/wake_signal.hpp"

namespace troupe::comm::shm {

/// Two cache lines, because processors fetch them in pairs.
inline constexpr std::size_t apart_bytes = 128;

/// Room for one chunk of an operation, whose bytes follow this header.
struct alignas(apart_bytes) Slot {
  std::atomic<std::uint64_t> stamp;  ///< the chunk's number, from 1; stored last
  Call call;
  /// In place of the payload, for a few numbers: these arrive with the stamp.
  alignas(32) std::array<std::byte, apart_bytes - 32> few;

  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
};

struct alignas(apart_bytes) Counter {
  std::atomic<std::uint64_t> value;
};

struct Header {
  alignas(apart_bytes) WakeSignal wake_signal;
  /// One more than the first rank that failed, once its last words are in place.
  alignas(apart_bytes) std::atomic<int> alarm;
  std::uint64_t signature;  ///< tells the segment from any other file
};

class Layout {
 public:
  /// A chunk of a collective: with the caller's own data it stays in a core's cache.
  static constexpr std::size_t slot_bytes = 256 << 10;
  /// The chunks that a sender can be ahead of its receiver.
  static constexpr std::size_t channel_slots = 4;

  Layout(std::byte* base, int ranks);
  static std::size_t segment_bytes(int ranks);

  int ranks() const { return ranks_; }
  Header& header() const { return *reinterpret_cast<Header*>(base_); }
  LastWords& last_words(int rank) const { return *reinterpret_cast<LastWords*>(area(rank)); }

  /// Where `rank` posts a round of a collective. Its two slots take turns.
  Slot& round_slot(int rank, std::uint64_t round) const {
    return *reinterpret_cast<Slot*>(area(rank) + words_bytes + round % 2 * round_stride);
  }

  /// A chunk of a send.
  std::size_t channel_slot_bytes() const { return channel_slot_bytes_; }
  Slot& channel_slot(int sender, int receiver, std::uint64_t chunk) const;
  /// How many chunks the receiver has copied out.
  Counter& chunks_taken(int sender, int receiver) const;

 private:
  static constexpr std::size_t words_bytes = 512;
  static constexpr std::size_t round_stride = sizeof(Slot) + slot_bytes;
  static_assert(sizeof(LastWords) <= words_bytes);

  std::byte* area(int rank) const { return base_ + sizeof(Header) + rank * area_bytes_; }
  std::byte* channel(int sender, int receiver) const;

  std::byte* base_;
  int ranks_;
  std::size_t channel_slot_bytes_;
  std::size_t channel_bytes_;
  std::size_t area_bytes_;
};

}  // namespace troupe::comm::shm
