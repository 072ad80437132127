#pragma once

#include <vector>

#include <ATen/core/Tensor.h>
#include <troupe/sharding.hpp>

namespace troupe::training {

/// The part of a tensor that one shard holds. All shards' blocks have one shape.
struct Block {
  Sharding sharding;
  std::int64_t whole_length = 0;  ///< along the axis
  int shard = 0;
  int shards = 1;

  at::Tensor cut_from(const at::Tensor& whole) const {
    const std::int64_t axis = sharding.axis;
    const std::int64_t length = sharding.block_length(whole_length, shards) / sharding.sections;
    const at::Tensor own = whole.unflatten(axis, {sharding.sections, -1})
                               .slice(axis + 1, shard * length, (shard + 1) * length);
    std::vector<std::int64_t> shape = own.sizes().vec();
    shape[axis + 1] = length;
    const at::Tensor block = whole.new_zeros(shape);
    block.narrow(axis + 1, 0, own.size(axis + 1)).copy_(own);
    return block.flatten(axis, axis + 1);
  }

  /// From all shards' blocks, stacked along a new first axis.
  at::Tensor join(const at::Tensor& blocks) const {
    const std::int64_t axis = sharding.axis;
    return blocks.unflatten(axis + 1, {sharding.sections, -1})
        .movedim(0, axis + 1)
        .flatten(axis + 1, axis + 2)
        .narrow(axis + 1, 0, whole_length / sharding.sections)
        .flatten(axis, axis + 1)
        .contiguous();
  }
};

}  // namespace troupe::training
