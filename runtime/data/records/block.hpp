#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/data/records/statistics.hpp"

namespace troupe::data::records {

/// Where the next sample of a batch goes. A field that the job lacks is null.
struct Samples {
  float* input = nullptr;
  std::int64_t* keys = nullptr;
  float* target = nullptr;
  float* weight = nullptr;
  std::uint8_t* id = nullptr;
};

/// A run of records, packed. They are not padded, because the shape is known only after the last.
class Block {
 public:
  void append(const Record& record);
  void clear();

  std::int64_t size() const { return std::ssize(starts_); }
  std::size_t bytes() const { return packed_.size() + starts_.size() * sizeof(std::uint32_t); }
  std::uint32_t checksum() const;

  const std::byte* record(std::int64_t index) const { return &packed_[starts_[index]]; }

  /// Writes a record as a sample, and moves `samples` on to the next.
  static void unpack(const std::byte* record, const Shape& shape, Samples& samples);

 private:
  std::vector<std::byte> packed_;
  std::vector<std::uint32_t> starts_;
};

}  // namespace troupe::data::records
