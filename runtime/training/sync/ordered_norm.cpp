#include "runtime/training/sync/ordered_norm.hpp"

#include <array>
#include <memory>
#include <numeric>

#include <ATen/ops/linalg_vector_norm.h>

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

void measure_in_order(const at::Tensor& gradient, const at::Tensor& squares, std::int64_t term) {
  if (gradient.is_cpu() && gradient.scalar_type() == at::kFloat) {
    squares.data_ptr<double>()[term] =
        sum_of_squares(gradient.const_data_ptr<float>(), gradient.numel());
  } else {
    squares[term].copy_(at::linalg_vector_norm(gradient, 2, {}, false, at::kDouble).square());
  }
}

}  // namespace troupe::training
