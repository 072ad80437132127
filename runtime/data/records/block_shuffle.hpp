#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/plan/random.hpp"

namespace troupe::data::records {

/// The run that `index` is in, given where each run starts.
inline std::size_t run_of(std::span<const std::int64_t> starts, std::int64_t index) {
  return std::upper_bound(starts.begin(), starts.end(), index) - starts.begin() - 1;
}

/// An epoch's order that needs only a few blocks at a time: the blocks are shuffled, and then the
/// samples within each window of so many blocks.
class BlockShuffle {
 public:
  /// `starts` has the first index of each block, and then the number of samples.
  BlockShuffle(std::uint64_t seed, std::int64_t epoch, std::span<const std::int64_t> starts,
               std::size_t window_blocks)
      : seed_(seed), epoch_(epoch), window_blocks_(window_blocks) {
    const std::int64_t blocks = std::ssize(starts) - 1;
    const plan::Shuffle order(seed, epoch, blocks);
    for (std::int64_t place = 0; place < blocks; ++place) {
      const std::int64_t block = order[place];
      first_indices_.push_back(starts[block]);
      first_places_.push_back(first_places_.back() + starts[block + 1] - starts[block]);
    }
  }

  bool is_of(std::uint64_t seed, std::int64_t epoch) const {
    return seed == seed_ && epoch == epoch_;
  }

  std::int64_t operator[](std::int64_t place) const {
    const std::size_t window = run_of(first_places_, place) / window_blocks_;
    const std::size_t first_block = window * window_blocks_;
    const std::int64_t begin = first_places_[first_block];
    const std::int64_t end =
        first_places_[std::min(first_block + window_blocks_, first_indices_.size())];
    const plan::Shuffle within(seed_ ^ (window + 1) << 32, epoch_, end - begin);
    const std::int64_t drawn = begin + within[place - begin];
    const std::size_t block = run_of(first_places_, drawn);
    return first_indices_[block] + drawn - first_places_[block];
  }

 private:
  std::uint64_t seed_;
  std::int64_t epoch_;
  std::size_t window_blocks_;
  // Of the blocks in their shuffled order.
  std::vector<std::int64_t> first_indices_;
  std::vector<std::int64_t> first_places_{0};
};

}  // namespace troupe::data::records
