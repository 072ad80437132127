#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace troupe::data::records {

/// The run that `index` is in, given where each run starts.
std::size_t run_of(std::span<const std::int64_t> starts, std::int64_t index);

/// An epoch's order that needs only a few blocks at a time: the blocks are shuffled, and then the
/// samples within each window of so many blocks.
class BlockShuffle {
 public:
  /// `starts` has the first index of each block, and then the number of samples.
  BlockShuffle(std::uint64_t seed, std::int64_t epoch, std::span<const std::int64_t> starts,
               std::size_t window_blocks);

  bool is_of(std::uint64_t seed, std::int64_t epoch) const {
    return seed == seed_ && epoch == epoch_;
  }

  std::int64_t operator[](std::int64_t place) const;

 private:
  std::uint64_t seed_;
  std::int64_t epoch_;
  std::size_t window_blocks_;
  // Of the blocks in their shuffled order.
  std::vector<std::int64_t> first_indices_;
  std::vector<std::int64_t> first_places_{0};
};

}  // namespace troupe::data::records
