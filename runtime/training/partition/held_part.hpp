#pragma once

#include <array>
#include <memory>
#include <vector>

#include "messages/state.hpp"
#include "runtime/training/groups.hpp"
#include "runtime/training/partition/buckets.hpp"
#include "runtime/training/partition/parity.hpp"

namespace troupe::training {

/// By bucket and array, the range that one worker has.
using OwnRanges = std::vector<std::vector<at::Tensor>>;

/// The tensors of a `Part`.
struct HeldPart {
  Part name;
  std::shared_ptr<OwnRanges> ranges;  ///< the same as the last part's, if it has the same range
  at::Tensor small_state;  ///< the bytes of the buffers and the counters, as its parity has them
  std::array<at::Tensor, 2> parity;  ///< of what is frozen, and of what is trained

  int range() const {
    return name.partition.ranges > 1 ? name.mesh.coordinate_of(name.rank).replica : 0;
  }
  /// For `Parity`.
  void copy_to(const std::vector<Parity::Cell>& cells) const;
};

/// What all parts of one stage have in common, whichever generation deals them.
struct PartLayout {
  std::vector<Bucket> buckets;
  std::int64_t small_bytes = 0;
  std::int64_t block_bytes = 0;  ///< of a stripe
  at::Device device = at::kCPU;

  /// Zeros.
  OwnRanges allocate(int ranges) const;
  /// Its runs are the buckets, and then the small state. Those of the other kind are empty.
  Parity parity_of(const Part& part, bool is_trained) const;
};

/// Fills `next` from the parts of `redeal`, of which this rank may hold `earlier`. All ranks call
/// it, and it writes to no earlier part. The small state is filled only where it was lost.
void deal_again(const PartLayout& layout, const HeldPart* earlier, const HeldPart& next,
                const Groups& groups, const Redeal& redeal, int source_replica);

}  // namespace troupe::training
