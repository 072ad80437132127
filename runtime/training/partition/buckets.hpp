#pragma once

#include <set>
#include <vector>

#include "runtime/models/state.hpp"
#include "runtime/plan/ranges.hpp"

namespace troupe::training {

/// Stands for what runs outside all layers, and so from the start of a pass to its end.
inline constexpr int outer_layer = -1;

/// What a partition needs to know of a parameter.
struct PartitionedParameter {
  std::string name;
  std::vector<at::Tensor> values;  ///< each tensor that layers know it by; they get its memory
  std::set<int> layers;            ///< that need it whole while they run
  std::size_t slots = 0;           ///< of the optimizer
  bool is_tied = false;            ///< its gradient is a sum over stages or uses
  int chunk = 0;                   ///< the first that uses it; each has backward passes of its own
};

/// Parameters that lie in one flat array, which is cut into ranges and moved by one call.
struct Bucket {
  struct Place {
    std::size_t parameter = 0;
    plan::Span elements;
  };

  std::vector<Place> places;
  std::int64_t size = 0;
  at::ScalarType type = at::kFloat;
  std::size_t arrays = 1;  ///< the weights, and the optimizer's slots
  bool is_trained = false;
  std::set<int> layers;

  plan::Ranges cut_into(int ranges) const { return {size, ranges}; }
};

/// In the order in which a backward pass finishes them. Each is closed once it has `target_bytes`.
/// A tied parameter has its own, so that all its holders cut it alike.
std::vector<Bucket> fill_buckets(const std::vector<PartitionedParameter>& parameters,
                                 std::int64_t target_bytes);

}  // namespace troupe::training
