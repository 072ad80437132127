// As (1 + tanh(z / 2)) / 2 is the sigmoid of z, the function is x * sigmoid(a x + b x^3).

#include "runtime/kernels/gelu.hpp"

#include <bit>
#include <numbers>

#include <ATen/TensorIterator.h>
#include <ATen/ops/empty_like.h>

namespace troupe::kernels {
namespace {

constexpr float linear_term = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr float cubic_term = 0.044715F * linear_term;

/// For a power between -80 and 80. Unlike `std::exp`, the compiler can vectorise it.
[[gnu::always_inline]] inline float exponential(float power) {
  // It is 2^whole * e^rest. Adding this leaves the nearest whole number in the lowest bits.
  constexpr float rounder = 3 << 22;
  const float rounded = power * std::numbers::log2e_v<float> + rounder;
  const float rest = power - (rounded - rounder) * std::numbers::ln2_v<float>;
  const float later_terms = 1.F / 6 + rest * (1.F / 24 + rest * (1.F / 120 + rest * (1.F / 720)));
  const float series = 1 + rest * (1 + rest * (1.F / 2 + rest * later_terms));
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(series) +
                              (std::bit_cast<std::uint32_t>(rounded) << 23));
}

[[gnu::always_inline]] inline float gate_of(float x) {
  // Beyond this the sigmoid is taken to be 0 or 1, which keeps slow subnormal numbers away.
  constexpr float saturation = 20;
  const float z = x * (linear_term + cubic_term * x * x);
  return z < -saturation ? 0 : 1 / (1 + exponential(z > saturation ? -saturation : -z));
}

/// Gives the function or, with `gradient`, its backward pass.
#ifdef __x86_64__
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void gelu_of_range(float* result, const float* input, const float* gradient, std::int64_t count) {
  if (!gradient) {
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) result[at] = input[at] * gate_of(input[at]);
    return;
  }
#pragma omp simd
  for (std::int64_t at = 0; at < count; ++at) {
    const float x = input[at];
    const float gate = gate_of(x);
    result[at] =
        gradient[at] * (gate + x * gate * (1 - gate) * (linear_term + 3 * cubic_term * x * x));
  }
}

at::Tensor gelu_on_threads(const at::Tensor& input, const at::Tensor& gradient) {
  at::Tensor result = at::empty_like(input, at::MemoryFormat::Contiguous);
  at::TensorIteratorConfig operands;
  operands.add_output(result).add_owned_const_input(input.contiguous());
  if (gradient.defined()) operands.add_owned_const_input(gradient.contiguous());
  // As all are contiguous, the iterator sees one row.
  operands.build().for_each(
      [&](char** data, const std::int64_t* /*strides*/, std::int64_t count, std::int64_t /*rows*/) {
        const auto floats = [&](int operand) { return reinterpret_cast<float*>(data[operand]); };
        gelu_of_range(floats(0), floats(1), gradient.defined() ? floats(2) : nullptr, count);
      });
  return result;
}

}  // namespace

at::Tensor tanh_gelu(const at::Tensor& input) { return gelu_on_threads(input, {}); }

at::Tensor tanh_gelu_backward(const at::Tensor& input, const at::Tensor& gradient) {
  return gelu_on_threads(input, gradient);
}

}  // namespace troupe::kernels
