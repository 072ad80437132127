#include <algorithm>
#include <vector>

#include "runtime/kernels/convolution.hpp"

namespace troupe::kernels {
namespace {

/// So many outputs' filters are reordered at a time, and used while they are in the cache.
constexpr std::int64_t outputs_at_once = 64;

/// Along one axis, the outputs at which a tap meets the image, and the first input that it meets.
struct Reach {
  std::int64_t first_output;
  std::int64_t count;
  std::int64_t first_input;
};

Reach reach_of(const ConvolutionOperands& operands, std::int64_t axis, std::int64_t tap) {
  const std::int64_t stride = operands.stride;
  const std::int64_t offset = tap - operands.filters.size(axis) / 2;
  const std::int64_t first = offset < 0 ? (stride - 1 - offset) / stride : 0;
  const std::int64_t end = std::min(operands.output_size(axis),
                                    (operands.images.size(axis) - offset + stride - 1) / stride);
  return {first, std::max<std::int64_t>(0, end - first), first * stride + offset};
}

struct Tap {
  Reach down;
  Reach across;
  std::int64_t stride;

  std::int64_t rows(const at::Tensor& images) const {
    return images.size(0) * down.count * across.count;
  }
  /// Each is a view, with the channels as its last axis.
  at::Tensor inputs_in(const at::Tensor& images) const {
    return window(images, down.first_input, across.first_input, stride);
  }
  at::Tensor outputs_in(const at::Tensor& images) const {
    return window(images, down.first_output, across.first_output, 1);
  }

  at::Tensor window(const at::Tensor& images, std::int64_t top, std::int64_t left,
                    std::int64_t step) const {
    return images.as_strided(
        {images.size(0), down.count, across.count, images.size(1)},
        {images.stride(0), step * images.stride(2), step * images.stride(3), images.stride(1)},
        images.storage_offset() + top * images.stride(2) + left * images.stride(3));
  }
};

std::vector<Tap> taps_for(const ConvolutionOperands& operands) {
  std::vector<Tap> taps;
  for (std::int64_t row = 0; row < operands.filters.size(2); ++row) {
    for (std::int64_t column = 0; column < operands.filters.size(3); ++column)
      taps.push_back({reach_of(operands, 2, row), reach_of(operands, 3, column), operands.stride});
  }
  return taps;
}

at::Tensor rows_of(const at::Tensor& window) { return window.flatten(0, 2); }
void add_rows(const at::Tensor& window, const at::Tensor& rows) {
  window.add_(rows.view(window.sizes()));
}

at::Tensor block_of(const at::Tensor& tensor, std::int64_t axis, std::int64_t first_output) {
  return tensor.slice(axis, first_output, first_output + outputs_at_once);
}

at::Tensor forward_by_taps(const ConvolutionOperands& operands) {
  const auto& [images, filters, stride] = operands;
  const std::vector<Tap> taps = taps_for(operands);
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> products;
  for (const Tap& tap : taps) {
    inputs.push_back(rows_of(tap.inputs_in(images)));
    products.push_back(at::empty({tap.rows(images), filters.size(0)}, images.options()));
  }
  for (std::int64_t first = 0; first < filters.size(0); first += outputs_at_once) {
    const at::Tensor weights = taps_of(block_of(filters, 0, first));
    for (std::int64_t tap = 0; tap < weights.size(0); ++tap)
      multiply(block_of(products[tap], 1, first), inputs[tap], weights[tap].t());
  }
  at::Tensor output = operands.empty_output().zero_();
  for (std::size_t tap = 0; tap < taps.size(); ++tap)
    add_rows(taps[tap].outputs_in(output), products[tap]);
  return output;
}

void backward_by_taps(const ConvolutionOperands& operands, const at::Tensor& output_gradient,
                      const ConvolutionGradients& gradients) {
  const auto& [images, filters, stride] = operands;
  const std::vector<Tap> taps = taps_for(operands);
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> of_outputs;
  std::vector<at::Tensor> of_inputs;
  for (const Tap& tap : taps) {
    inputs.push_back(rows_of(tap.inputs_in(images)));
    of_outputs.push_back(rows_of(tap.outputs_in(output_gradient)));
    of_inputs.push_back(at::empty(inputs.back().sizes(), images.options()));
  }
  for (std::int64_t first = 0; first < filters.size(0); first += outputs_at_once) {
    const at::Tensor own = block_of(filters, 0, first);
    const at::Tensor weights = taps_of(own);
    for (std::int64_t tap = 0; gradients.images.defined() && tap < weights.size(0); ++tap) {
      multiply(of_inputs[tap], block_of(of_outputs[tap], 1, first), weights[tap],
               first == 0 ? Write::replace : Write::add);
    }
    if (!gradients.filters.defined()) continue;
    const at::Tensor of_weights = empty_matrices(weights.size(0), own.size(0), own.size(1));
    for (std::int64_t tap = 0; tap < weights.size(0); ++tap)
      multiply(of_weights[tap], block_of(of_outputs[tap], 1, first).t(), inputs[tap]);
    write_taps(of_weights, block_of(gradients.filters, 0, first), gradients.filters_write);
  }
  for (std::size_t tap = 0; gradients.images.defined() && tap < taps.size(); ++tap)
    add_rows(taps[tap].inputs_in(gradients.images), of_inputs[tap]);
}

}  // namespace

const ConvolutionMethod by_taps{forward_by_taps, backward_by_taps};

}  // namespace troupe::kernels
