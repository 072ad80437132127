#pragma once

#include <cstdint>

namespace troupe {

/// How a parameter is cut into one block for each of `cluster.shards` workers.
struct Sharding {
  std::int64_t axis = 0;
  /// The axis holds so many equal sections, such as queries, keys and values. A block has its part
  /// of each.
  std::int64_t sections = 1;
  /// The shards need not divide the axis: the last block is filled up with zeros, but may not be
  /// empty.
  bool is_padded = false;

  bool operator==(const Sharding&) const = default;

  /// The length of a block's axis, where the whole's is `length`.
  std::int64_t block_length(std::int64_t length, int shards) const {
    return (length / sections + shards - 1) / shards * sections;
  }
};

}  // namespace troupe
