#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/os/descriptor.hpp"

namespace troupe::data::records {

/// Keeps bytes that are seldom needed: the first in memory, and the rest in a nameless file under
/// TMPDIR. Errors are `std::system_error`s.
class SpillBuffer {
 public:
  struct Receipt {
    std::uint64_t offset = 0;
    std::size_t size = 0;
  };

  explicit SpillBuffer(std::size_t memory_bytes) : memory_bytes_(memory_bytes) {}

  Receipt put(std::string_view bytes);
  /// Several threads may call it at once.
  std::string get(Receipt receipt) const;

 private:
  std::size_t memory_bytes_;
  std::string memory_;
  os::Descriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace troupe::data::records
