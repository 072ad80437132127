#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace troupe::checkpoint {

/// The size and the CRC-32 of a file's contents.
struct Checksum {
  std::uint64_t bytes = 0;
  std::uint32_t crc32 = 0;

  /// Takes in the bytes that come next.
  void add(std::span<const std::byte> more);
  bool operator==(const Checksum&) const = default;
};

/// Throws `InputError` if the file cannot be read.
Checksum checksum_of(const std::filesystem::path& file);

}  // namespace troupe::checkpoint
