#include "runtime/kernels/product.hpp"

#include <algorithm>
#include <cstring>

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mm.h>
#ifdef __x86_64__
#include <fbgemm/Utils.h>
#endif

namespace troupe::kernels {
namespace {

// One call of the kernel takes a strip of rows and a panel of columns, to a depth. A tile's panels
// are packed once for all its strips, and stay in the second-level cache.
constexpr std::int64_t strip_rows = 48;
constexpr std::int64_t panel_columns = 64;
constexpr std::int64_t most_depth = 256;
constexpr std::int64_t most_tile_rows = 11 * strip_rows;
constexpr std::int64_t most_tile_columns = 4 * panel_columns;
/// Rows that are a power of two apart would share a few sets of the cache.
constexpr std::int64_t packed_row_floats = most_depth + 16;
/// Fewer multiplications than this are not worth another thread.
constexpr std::int64_t least_work = 1 << 22;

struct Matrix {
  float* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;  ///< it or the other is 1

  static Matrix of(const at::Tensor& tensor) {
    const std::int64_t rows = tensor.size(0);
    const std::int64_t columns = tensor.size(1);
    return {tensor.data_ptr<float>(), rows, columns, rows > 1 ? tensor.stride(0) : columns,
            columns > 1 ? tensor.stride(1) : 1};
  }

  bool has_dense_rows() const { return column_stride == 1 && row_stride >= columns; }
  bool has_dense_columns() const { return row_stride == 1 && column_stride >= rows; }
  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  Matrix rows_from(std::int64_t first, std::int64_t most) const {
    return {data + first * row_stride, std::min(most, rows - first), columns, row_stride,
            column_stride};
  }
  Matrix columns_from(std::int64_t first, std::int64_t most) const {
    return transposed().rows_from(first, most).transposed();
  }
};

/// Gives a copy with dense rows.
Matrix pack(const Matrix& from, float* to, std::int64_t row_stride) {
  const Matrix packed{to, from.rows, from.columns, row_stride, 1};
#ifdef __x86_64__
  if (from.column_stride != 1) {
    fbgemm::transpose_simd(from.columns, from.rows, from.data, from.column_stride, to, row_stride);
    return packed;
  }
#endif
  for (std::int64_t row = 0; row < from.rows; ++row, to += row_stride) {
    const float* first = from.data + row * from.row_stride;
    if (from.column_stride == 1 && from.columns == panel_columns) {
      std::memcpy(to, first, sizeof(float) * panel_columns);
      continue;
    }
    for (std::int64_t column = 0; column < from.columns; ++column)
      to[column] = first[column * from.column_stride];
  }
  return packed;
}

/// Row by row, as memory is read fastest.
void pack_panels(const Matrix& from, float* panels) {
  const std::int64_t step = from.has_dense_rows() ? 4 : from.rows;
  for (std::int64_t row = 0; row < from.rows; row += step) {
    for (std::int64_t column = 0; column < from.columns; column += panel_columns) {
      pack(from.rows_from(row, step).columns_from(column, panel_columns),
           panels + column * from.rows + row * panel_columns, panel_columns);
    }
  }
}

void multiply_tile(const Matrix& result, const Matrix& left, const Matrix& right, Write write) {
  thread_local const at::Tensor scratch =
      at::empty({most_depth * most_tile_columns + strip_rows * packed_row_floats}, at::kFloat);
  auto* panels = scratch.data_ptr<float>();
  for (std::int64_t done = 0; done < left.columns; done += most_depth) {
    pack_panels(right.rows_from(done, most_depth), panels);
    for (std::int64_t row = 0; row < result.rows; row += strip_rows) {
      Matrix strip = left.rows_from(row, strip_rows).columns_from(done, most_depth);
      if (!left.has_dense_rows())
        strip = pack(strip, panels + most_depth * most_tile_columns, packed_row_floats);
      for (std::int64_t column = 0; column < result.columns; column += panel_columns) {
        const Matrix block = result.rows_from(row, strip_rows).columns_from(column, panel_columns);
        at::native::cpublas::brgemm(block.rows, block.columns, strip.columns, strip.row_stride,
                                    panel_columns, block.row_stride,
                                    /*add_C=*/done > 0 || write == Write::add, strip.data,
                                    panels + column * strip.columns, block.data);
      }
    }
  }
}

/// Through LibTorch's own loop, as `at::parallel_for` would have this library link to OpenMP.
void for_each_on_threads(std::int64_t count, std::int64_t threads,
                         c10::function_ref<void(std::int64_t)> work) {
  if (threads == 1) {
    for (std::int64_t index = 0; index < count; ++index) work(index);
    return;
  }
  const at::Tensor indices = at::arange(count, at::kLong);
  const auto run = [&](char** data, const std::int64_t* /*strides*/, std::int64_t size,
                       std::int64_t /*rows*/) {
    const std::int64_t first = *reinterpret_cast<const std::int64_t*>(data[0]);
    for (std::int64_t index = first; index < first + size; ++index) work(index);
  };
  at::TensorIteratorConfig().add_const_input(indices).build().for_each(run,
                                                                       at::divup(count, threads));
}

void multiply_in_tiles(const Matrix& result, const Matrix& left, const Matrix& right, Write write) {
  std::int64_t rows = most_tile_rows;
  std::int64_t columns = most_tile_columns;
  const auto tiles = [&] {
    return at::divup(result.rows, rows) * at::divup(result.columns, columns);
  };
  const std::int64_t threads = std::clamp<std::int64_t>(
      result.rows * result.columns * left.columns / least_work, 1, at::get_num_threads());
  const auto is_uneven = [&] { return tiles() % threads != 0 && tiles() < 8 * threads; };
  while (is_uneven() && columns > panel_columns) columns /= 2;
  while (is_uneven() && rows > 2 * strip_rows) rows = rows / strip_rows / 2 * strip_rows;

  const std::int64_t across = at::divup(result.columns, columns);
  for_each_on_threads(tiles(), threads, [&](std::int64_t tile) {
    const std::int64_t row = tile / across * rows;
    const std::int64_t column = tile % across * columns;
    multiply_tile(result.rows_from(row, rows).columns_from(column, columns),
                  left.rows_from(row, rows), right.columns_from(column, columns), write);
  });
}

at::Tensor dense_one_way(const at::Tensor& tensor) {
  const Matrix matrix = Matrix::of(tensor);
  return matrix.has_dense_rows() || matrix.has_dense_columns() ? tensor : tensor.contiguous();
}

/// Packing is wasted on a vector, and sizes that do not fit get LibTorch's own message.
bool suits_tiles(const at::Tensor& left, const at::Tensor& right) {
  return is_cpu_float(left) && is_cpu_float(right) && left.size(-1) == right.size(0) &&
         left.numel() > left.size(-1) && right.size(1) > 1;
}

}  // namespace

void multiply(const at::Tensor& result, const at::Tensor& left, const at::Tensor& right,
              Write write) {
  if (suits_tiles(left, right) && Matrix::of(result).has_dense_rows()) {
    TORCH_CHECK(result.size(0) == left.size(0) && result.size(1) == right.size(1),
                "a product does not have the shape ", result.sizes());
    multiply_in_tiles(Matrix::of(result), Matrix::of(dense_one_way(left)),
                      Matrix::of(dense_one_way(right)), write);
  } else if (at::Tensor out = result; write == Write::replace) {
    at::mm_out(out, left, right);
  } else {
    out.addmm_(left, right);
  }
}

at::Tensor product(const at::Tensor& input, const at::Tensor& matrix, const at::Tensor& bias) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  if (!suits_tiles(input, matrix)) return at::linear(input, matrix.t(), bias);
  at::DimVector shape(input.sizes());
  shape.back() = matrix.size(1);
  at::Tensor result = at::empty(shape, input.options());
  if (bias.defined()) result.copy_(bias);
  multiply(result.flatten(0, -2), input.flatten(0, -2), matrix,
           bias.defined() ? Write::add : Write::replace);
  return result;
}

void transpose(const at::Tensor& from, const at::Tensor& to) {
  pack(Matrix::of(from).transposed(), to.data_ptr<float>(), to.stride(0));
}

}  // namespace troupe::kernels
