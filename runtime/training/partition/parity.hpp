#pragma once

#include <functional>
#include <vector>

#include <ATen/core/Tensor.h>

#include "runtime/comm/group.hpp"
#include "runtime/plan/ranges.hpp"

namespace troupe::training {

/// RAID 5's parity, over what each member of a group holds.
///
/// A member cuts its bytes into stripes, with a block for each other member. Each keeps the sum of
/// the blocks that are for it, as integers that wrap, so one reduce-scatter encodes a stripe. A
/// lost member's block is then that sum less the survivors' blocks.
class Parity {
 public:
  /// Arrays of one type and length, of which equal places go into the same stripe.
  struct Run {
    std::int64_t length = 0;  ///< a multiple of `plan::range_alignment`
    at::ScalarType type = at::kByte;
    std::size_t arrays = 0;
  };

  /// Some elements of a run, and their places in a stripe.
  struct Cell {
    std::size_t run = 0;
    plan::Span elements;
    std::vector<at::Tensor> arrays;
  };

  using Visit = std::function<void(const std::vector<Cell>&)>;

  Parity(const std::vector<Run>& runs, int members, std::int64_t block_bytes, at::Device device);

  /// Members may need different numbers. All must then use the largest.
  std::int64_t stripes() const { return std::ssize(stripes_); }
  /// For a member's sums: a row for each stripe.
  at::Tensor allocate(std::int64_t stripes) const;

  /// All members call it. `fill` writes this one's values into each stripe's cells.
  void encode(comm::Group& group, const Visit& fill, const at::Tensor& sums) const;

  // To rebuild a stripe, each rank gives a term, and the terms are added up.
  at::Tensor survivors_term(std::int64_t stripe, int member, const Visit& fill,
                            const at::Tensor& sums) const;
  at::Tensor others_term() const { return blocks_.zero_(); }
  /// Once the term holds that sum. `take` reads the lost member's values from the cells.
  void decode(std::int64_t stripe, int lost_member, const Visit& take) const;

 private:
  struct Stripe {
    std::vector<Cell> cells;
    std::int64_t bytes = 0;
  };

  /// Leaves block k for member k, and zeros for `member` itself.
  void spread(std::int64_t stripe, int member, const Visit& fill) const;

  at::Tensor blocks_;  ///< of one stripe, with a row for each member
  std::vector<Stripe> stripes_;
};

}  // namespace troupe::training
