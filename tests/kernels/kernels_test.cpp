// Each kernel against LibTorch's own operation in float64.

#include <array>
#include <cmath>
#include <vector>

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "runtime/kernels/convolution.hpp"
#include "runtime/kernels/gelu.hpp"
#include "runtime/kernels/product.hpp"

// After LibTorch, whose logging has a CHECK of its own.
#undef CHECK
#include <doctest/doctest.h>

namespace {

using namespace troupe::kernels;

bool is_near(const at::Tensor& result, const at::Tensor& exact) {
  return result.sizes() == exact.sizes() &&
         (result - exact).abs().max().item<double>() <= 2e-6 * exact.abs().max().item<double>();
}

/// With dense rows, dense columns, neither, and one row over and over.
std::vector<at::Tensor> layouts_of(std::int64_t rows, std::int64_t columns) {
  return {at::randn({rows, columns + 3}).narrow(1, 1, columns), at::randn({columns, rows}).t(),
          at::randn({rows, columns, 2}).select(2, 1), at::randn({columns}).expand({rows, -1})};
}

TEST_CASE("products of any sizes and strides, with the same bits on any number of threads") {
  at::manual_seed(0);
  const std::vector<std::array<std::int64_t, 3>> sizes = {
      {1, 5, 3}, {5, 1, 3}, {5, 3, 1}, {2, 2, 2}, {48, 256, 64}, {49, 257, 65}, {530, 70, 300}};
  for (const auto& size : sizes) {
    CAPTURE(at::IntArrayRef(size));
    const auto [rows, depth, columns] = size;
    for (const at::Tensor& left : layouts_of(rows, depth)) {
      for (const at::Tensor& right : layouts_of(depth, columns)) {
        const at::Tensor exact = left.to(at::kDouble).mm(right.to(at::kDouble));
        const at::Tensor around = at::full({rows, columns + 1}, NAN);
        const at::Tensor result = around.narrow(1, 0, columns);
        at::set_num_threads(1);
        multiply(result, left, right);
        CHECK(is_near(result, exact));
        at::set_num_threads(2);
        CHECK(product(left, right).equal(result));
        multiply(result, left, right, Write::add);
        CHECK(is_near(result, 2 * exact));
        CHECK(around.select(1, columns).isnan().all().item<bool>());
      }
    }
  }
}

TEST_CASE("a product keeps leading axes, adds its bias, and refuses sizes that do not fit") {
  const at::Tensor input = at::randn({3, 4, 5});
  const at::Tensor matrix = at::randn({5, 6});
  const at::Tensor bias = at::randn({6});
  CHECK(is_near(product(input, matrix, bias), input.matmul(matrix) + bias));
  CHECK(product(at::randn({4, 0}), at::randn({0, 6}), bias).equal(bias.expand({4, 6})));
  CHECK_THROWS_AS(product(input, matrix.t()), c10::Error);
}

TEST_CASE("GELU and its gradient, with the same bits on any number of threads") {
  at::manual_seed(0);
  const at::Tensor input = at::linspace(-12, 12, 301 * 303).view({301, 303}).t();
  const at::Tensor gradient = at::randn({301}).expand({303, -1});
  at::set_num_threads(1);
  const at::Tensor output = tanh_gelu(input);
  const at::Tensor of_input = tanh_gelu_backward(input, gradient);
  const at::Tensor exact_input = input.to(at::kDouble);
  CHECK(output.to(at::kDouble).allclose(at::gelu(exact_input, "tanh"), 3e-7, 1e-7));
  CHECK(is_near(of_input, at::gelu_backward(gradient.to(at::kDouble), exact_input, "tanh")));
  at::set_num_threads(2);
  CHECK(tanh_gelu(input).equal(output));
  CHECK(tanh_gelu_backward(input, gradient).equal(of_input));
}

TEST_CASE("GELU saturates, and hides no value that is not a number") {
  const at::Tensor input = at::tensor({-1e15F, -6.F, 0.F, 6.F, 1e15F});
  CHECK(tanh_gelu(input).equal(input.relu()));
  CHECK(tanh_gelu_backward(input, at::ones({5})).equal(at::tensor({0.F, 0.F, .5F, 1.F, 1.F})));
  CHECK(tanh_gelu(at::full({1}, NAN)).isnan().item<bool>());
  CHECK(tanh_gelu_backward(at::full({1}, NAN), at::ones({1})).isnan().item<bool>());
  CHECK(tanh_gelu(at::empty({0, 3})).numel() == 0);
}

void check_method(const ConvolutionMethod& method, at::IntArrayRef images, std::int64_t outputs,
                  std::int64_t size, std::int64_t stride) {
  CAPTURE(images);
  CAPTURE(stride);
  constexpr auto channels_last = at::MemoryFormat::ChannelsLast;
  const ConvolutionOperands operands{at::randn(images).contiguous(channels_last),
                                     at::randn({outputs, images[1], size, size}), stride};
  const at::Tensor exact_images = operands.images.to(at::kDouble).requires_grad_();
  const at::Tensor exact_filters = operands.filters.to(at::kDouble).requires_grad_();
  const at::Tensor exact = at::conv2d(exact_images, exact_filters, {}, stride, size / 2);
  const at::Tensor gradient = at::randn(exact.sizes()).contiguous(channels_last);
  exact.backward(gradient.to(at::kDouble));

  CHECK(is_near(method.forward(operands), exact));
  const at::Tensor of_images = at::zeros_like(operands.images);
  const at::Tensor of_filters = at::full_like(operands.filters, NAN);
  method.backward(operands, gradient, {of_images, of_filters});
  CHECK(is_near(of_images, exact_images.grad()));
  CHECK(is_near(of_filters, exact_filters.grad()));
  method.backward(operands, gradient, {.images = of_images});
  method.backward(operands, gradient, {.filters = of_filters, .filters_write = Write::add});
  CHECK(is_near(of_images, 2 * exact_images.grad()));
  CHECK(is_near(of_filters, 2 * exact_filters.grad()));
}

TEST_CASE("convolutions and their gradients") {
  at::manual_seed(0);
  const std::vector<std::vector<std::int64_t>> shapes = {
      {1, 8, 1, 1}, {3, 8, 1, 4}, {2, 16, 2, 2}, {1, 8, 7, 6}, {9, 24, 7, 7}};
  for (const auto& shape : shapes) {
    check_method(by_winograd, shape, 72, 3, 1);
    for (const std::int64_t size : {1, 3}) {
      for (const std::int64_t stride : {1, 2}) check_method(by_taps, shape, 65, size, stride);
    }
  }
}

}  // namespace
