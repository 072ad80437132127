#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace troupe::comm {

inline constexpr std::size_t cache_line_bytes = 64;

/// Some bytes of a buffer.
struct Piece {
  std::size_t offset = 0;
  std::size_t bytes = 0;

  std::size_t end() const { return offset + bytes; }
};

/// The chunk of at most `limit` bytes that starts at `offset`, in a buffer of `total` bytes.
inline Piece chunk_at(std::size_t offset, std::size_t limit, std::size_t total) {
  return {offset, std::min(limit, total - offset)};
}

/// Cuts `bytes` into `count` pieces of whole cache lines. The last ones may be short or empty.
inline Piece piece_of(std::size_t bytes, std::size_t count, std::size_t index) {
  const auto lines = (bytes + cache_line_bytes - 1) / cache_line_bytes;
  const auto limit = (lines + count - 1) / count * cache_line_bytes;
  return chunk_at(std::min(index * limit, bytes), limit, bytes);
}

/// `memcpy` that accepts an empty buffer, and a block that is in its place already.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes > 0 && to != from) std::memcpy(to, from, bytes);
}

}  // namespace troupe::comm
