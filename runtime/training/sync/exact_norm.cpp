#include "runtime/training/sync/exact_norm.hpp"

#include <array>
#include <numeric>

#include <ATen/ops/linalg_vector_norm.h>

#include "runtime/plan/balance.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {
namespace {

/// In a fixed number of lanes, so that neither threads nor the width of vectors change the order.
/// The square of a float32 is exact in float64, so nor does a fused multiply-add.
#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
double
sum_of_squares(const float* values, std::size_t count) {
  std::array<double, 32> lanes{};
  std::size_t next = 0;
  for (; next + lanes.size() <= count; next += lanes.size()) {
    for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
      const double value = values[next + lane];
      lanes[lane] += value * value;
    }
  }
  for (; next < count; ++next) lanes[0] += static_cast<double>(values[next]) * values[next];
  return std::accumulate(lanes.begin(), lanes.end(), 0.0);
}

}  // namespace

ExactNorm::ExactNorm(const Weights& weights, const Network& network, const at::Tensor& gradients,
                     const WorkerPlan& plan) {
  const Coordinate at = plan.coordinate();
  std::vector<std::pair<at::Tensor, std::int64_t>> of_stage;
  std::vector<std::int64_t> sizes;
  for (const auto& [use, chunk, number] : network.uses()) {
    const auto index = weights.index_of(use.original->name);
    if (!index || use.parameter != use.original || !counts_in_norm(*use.original, plan)) continue;
    const plan::Span place = weights.layout().places[*index];
    of_stage.emplace_back(part_of(gradients, place), number * plan.mesh.shards + at.shard);
    sizes.push_back(place.size());
  }
  const std::vector<int> owners = plan::deal_by_size(sizes, plan.mesh.replicas);
  for (std::size_t index = 0; index < owners.size(); ++index) {
    if (owners[index] == at.replica) measured_.push_back(of_stage[index]);
  }
}

void ExactNorm::measure(const at::Tensor& slots) const {
  for (const auto& [gradient, slot] : measured_) {
    if (gradient.is_cpu()) {
      slots.data_ptr<double>()[slot] =
          sum_of_squares(gradient.const_data_ptr<float>(), gradient.numel());
    } else {
      slots[slot].copy_(at::linalg_vector_norm(gradient, 2, {}, false, at::kDouble).square());
    }
  }
}

}  // namespace troupe::training
