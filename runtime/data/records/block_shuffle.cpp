#include "runtime/data/records/block_shuffle.hpp"

#include <algorithm>

#include "runtime/plan/random.hpp"

namespace troupe::data::records {

std::size_t run_of(std::span<const std::int64_t> starts, std::int64_t index) {
  return std::upper_bound(starts.begin(), starts.end(), index) - starts.begin() - 1;
}

BlockShuffle::BlockShuffle(std::uint64_t seed, std::int64_t epoch,
                           std::span<const std::int64_t> starts, std::size_t window_blocks)
    : seed_(seed), epoch_(epoch), window_blocks_(window_blocks) {
  const std::int64_t blocks = std::ssize(starts) - 1;
  const plan::Shuffle order(seed, epoch, blocks);
  for (std::int64_t place = 0; place < blocks; ++place) {
    const std::int64_t block = order[place];
    first_indices_.push_back(starts[block]);
    first_places_.push_back(first_places_.back() + starts[block + 1] - starts[block]);
  }
}

std::int64_t BlockShuffle::operator[](std::int64_t place) const {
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

}  // namespace troupe::data::records
