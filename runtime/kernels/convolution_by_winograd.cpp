// A tile of 4 by 4 inputs and a filter are both transformed into 16 terms. The terms are multiplied
// in pairs and summed over the channels, which is 16 matrix products, and the 16 sums are
// transformed into 2 by 2 outputs. The backward pass is the transpose of each of those steps.

#include <algorithm>
#include <array>
#include <vector>

#include <ATen/ops/empty_strided.h>

#include "runtime/kernels/convolution.hpp"

namespace troupe::kernels {
namespace {

template <std::size_t to, std::size_t from>
using Coefficients = std::array<std::array<float, from>, to>;

template <std::size_t to, std::size_t from>
constexpr Coefficients<from, to> transposed(const Coefficients<to, from>& matrix) {
  Coefficients<from, to> result{};
  for (std::size_t row = 0; row < to; ++row) {
    for (std::size_t column = 0; column < from; ++column) result[column][row] = matrix[row][column];
  }
  return result;
}

constexpr Coefficients<4, 4> from_inputs{
    {{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}};
constexpr Coefficients<4, 3> from_filters{{{1, 0, 0}, {.5, .5, .5}, {.5, -.5, .5}, {0, 0, 1}}};
constexpr Coefficients<2, 4> to_outputs{{{1, 1, 1, 0}, {0, 1, -1, -1}}};
constexpr auto to_inputs = transposed(from_inputs);
constexpr auto to_filters = transposed(from_filters);
constexpr auto from_outputs = transposed(to_outputs);

constexpr std::int64_t terms = 16;
/// So many tiles are transformed at a time, and used while they are in the cache.
constexpr std::int64_t tiles_at_once = 96;

/// For each place of a square, row by row, its first channel.
using Square = std::array<float*, terms>;
using Lanes [[gnu::vector_size(32), gnu::aligned(4), gnu::may_alias]] = float;

/// Applies the matrix along one axis. The compiler unrolls it and drops the zeros and ones.
template <const auto& matrix>
[[gnu::always_inline]] inline void combine(const Lanes* from, Lanes* to, std::size_t to_stride) {
  constexpr std::size_t rows = matrix.size();
  constexpr std::size_t columns = matrix[0].size();
#pragma GCC unroll 4
  for (std::size_t row = 0; row < rows; ++row) {
    Lanes sum = -Lanes{};
#pragma GCC unroll 4
    for (std::size_t column = 0; column < columns; ++column) {
      if (matrix[row][column] != 0) sum += matrix[row][column] * from[column];
    }
    to[row * to_stride] = sum;
  }
}

template <const auto& matrix, Write write>
[[gnu::always_inline]] inline void transform_lanes(const Square& from, const Square& to,
                                                   std::int64_t channels) {
  constexpr std::size_t before = matrix[0].size();
  constexpr std::size_t after = matrix.size();
  for (std::int64_t at = 0; at < channels; at += sizeof(Lanes) / sizeof(float)) {
    // NOLINTBEGIN(modernize-avoid-c-arrays): a template argument loses its attributes
    Lanes given[before * before];
    Lanes halfway[after * before];
    Lanes result[after * after];
    // NOLINTEND(modernize-avoid-c-arrays)
#pragma GCC unroll 16
    for (std::size_t place = 0; place < before * before; ++place)
      given[place] = *reinterpret_cast<const Lanes*>(from[place] + at);
#pragma GCC unroll 4
    for (std::size_t row = 0; row < before; ++row)
      combine<matrix>(given + row * before, halfway + row, before);
#pragma GCC unroll 4
    for (std::size_t column = 0; column < after; ++column)
      combine<matrix>(halfway + column * before, result + column, after);
#pragma GCC unroll 16
    for (std::size_t place = 0; place < after * after; ++place) {
      Lanes& out = *reinterpret_cast<Lanes*>(to[place] + at);
      out = write == Write::add ? out + result[place] : result[place];
    }
  }
}

#ifdef __x86_64__
template <const auto& matrix, Write write>
[[gnu::target("avx2")]] void transform_with_avx2(const Square& from, const Square& to,
                                                 std::int64_t channels) {
  transform_lanes<matrix, write>(from, to, channels);
}
#endif

/// Applies the matrix along both axes of a square, in each channel.
template <const auto& matrix, Write write = Write::replace>
void transform(const Square& from, const Square& to, std::int64_t channels) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return transform_with_avx2<matrix, write>(from, to, channels);
#endif
  transform_lanes<matrix, write>(from, to, channels);
}

/// That row of each of the matrices.
Square square_at(const at::Tensor& matrices, std::int64_t row) {
  Square square{};
  float* first = matrices.data_ptr<float>() + row * matrices.stride(1);
  const std::int64_t stride = matrices.stride(0);
  for (std::int64_t place = 0, count = matrices.size(0); place < count; ++place)
    square[place] = first + place * stride;
  return square;
}

template <const auto& matrix>
at::Tensor transform_filters(const at::Tensor& from) {
  at::Tensor to = empty_matrices(matrix.size() * matrix.size(), from.size(1), from.size(2));
  transform<matrix>(square_at(from, 0), square_at(to, 0), from.size(1) * from.size(2));
  return to;
}

/// A batch of images in overlapping or adjoining tiles, and the terms of some of those.
class Tiles {
 public:
  /// Tiles start two pixels apart, and have a margin of one if their side is 4.
  Tiles(const at::Tensor& images, std::int64_t side)
      : images_(images),
        side_(side),
        channels_(images.size(1)),
        height_(images.size(2)),
        width_(images.size(3)),
        outside_(channels_) {}

  std::int64_t count() const { return images_.size(0) * down() * across(); }

  /// For each term, a matrix of tiles by channels.
  at::Tensor empty_terms(std::int64_t first) const {
    return at::empty_strided({terms, std::min(tiles_at_once, count() - first), channels_},
                             {channels_, terms * channels_ + 16, 1}, at::kFloat);
  }

  template <const auto& matrix>
  at::Tensor read(std::int64_t first) {
    at::Tensor own = empty_terms(first);
    for (std::int64_t row = 0; row < own.size(1); ++row)
      transform<matrix>(pixels_of(first + row), square_at(own, row), channels_);
    return own;
  }

  template <const auto& matrix, Write how>
  void write(std::int64_t first, const at::Tensor& own) {
    for (std::int64_t row = 0; row < own.size(1); ++row)
      transform<matrix, how>(square_at(own, row), pixels_of(first + row), channels_);
  }

 private:
  std::int64_t down() const { return (height_ + 1) / 2; }
  std::int64_t across() const { return (width_ + 1) / 2; }

  Square pixels_of(std::int64_t tile) {
    const std::int64_t margin = side_ / 2 - 1;
    const std::int64_t top = tile / across() % down() * 2 - margin;
    const std::int64_t left = tile % across() * 2 - margin;
    float* image =
        images_.data_ptr<float>() + tile / across() / down() * height_ * width_ * channels_;
    Square square{};
    auto* place = square.data();
    for (std::int64_t y = top; y < top + side_; ++y) {
      for (std::int64_t x = left; x < left + side_; ++x) {
        const bool is_inside = y >= 0 && y < height_ && x >= 0 && x < width_;
        *place++ = is_inside ? image + (y * width_ + x) * channels_ : outside_.data();
      }
    }
    return square;
  }

  at::Tensor images_;
  std::int64_t side_;
  std::int64_t channels_;
  std::int64_t height_;
  std::int64_t width_;
  std::vector<float> outside_;  ///< zeros if the tiles are read, and never read if they are written
};

at::Tensor forward_by_winograd(const ConvolutionOperands& operands) {
  const at::Tensor weights = transform_filters<from_filters>(taps_of(operands.filters));
  at::Tensor output = operands.empty_output();
  Tiles inputs(operands.images, 4);
  Tiles outputs(output, 2);
  for (std::int64_t first = 0; first < inputs.count(); first += tiles_at_once) {
    const at::Tensor given = inputs.read<from_inputs>(first);
    const at::Tensor sums = outputs.empty_terms(first);
    for (std::int64_t term = 0; term < terms; ++term)
      multiply(sums[term], given[term], weights[term].t());
    outputs.write<to_outputs, Write::replace>(first, sums);
  }
  return output;
}

void backward_by_winograd(const ConvolutionOperands& operands, const at::Tensor& output_gradient,
                          const ConvolutionGradients& gradients) {
  const at::Tensor weights = transform_filters<from_filters>(taps_of(operands.filters));
  const at::Tensor of_weights = empty_matrices(terms, weights.size(1), weights.size(2));
  Tiles inputs(operands.images, 4);
  Tiles outputs(output_gradient, 2);
  for (std::int64_t first = 0; first < inputs.count(); first += tiles_at_once) {
    const at::Tensor of_sums = outputs.read<from_outputs>(first);
    const at::Tensor given = inputs.read<from_inputs>(first);
    for (std::int64_t term = 0; term < terms; ++term) {
      if (gradients.filters.defined())
        multiply(of_weights[term], of_sums[term].t(), given[term],
                 first == 0 ? Write::replace : Write::add);
      // The inputs' terms give way to their own gradients.
      if (gradients.images.defined()) multiply(given[term], of_sums[term], weights[term]);
    }
    if (gradients.images.defined())
      Tiles(gradients.images, 4).write<to_inputs, Write::add>(first, given);
  }
  if (gradients.filters.defined())
    write_taps(transform_filters<to_filters>(of_weights), gradients.filters,
               gradients.filters_write);
}

}  // namespace

const ConvolutionMethod by_winograd{forward_by_winograd, backward_by_winograd};

}  // namespace troupe::kernels
