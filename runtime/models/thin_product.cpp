#include <ATen/Parallel.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/empty.h>

#include "runtime/models/kernels.hpp"

namespace troupe::models {
namespace {

/// Rows go in blocks, so that batches of ever new sizes need only so many kernels.
constexpr std::int64_t block = 64;

}  // namespace

bool is_thin(const at::Tensor& input, const at::Tensor& weight) {
  return input.is_cpu() && input.scalar_type() == at::kFloat && input.dim() == 2 &&
         input.size(0) >= 2 * block && at::get_num_threads() == 1 &&
         input.size(1) == weight.size(1) && weight.size(0) <= 64 && weight.size(1) <= 512 &&
         weight.numel() > 0;
}

at::Tensor thin_product(const at::Tensor& rows, const at::Tensor& matrix, const at::Tensor& bias) {
  const at::Tensor left = rows.detach().contiguous();
  const at::Tensor right = matrix.detach().contiguous();
  const std::int64_t count = left.size(0);
  const std::int64_t inner = left.size(1);
  const std::int64_t columns = right.size(1);
  at::Tensor product = at::empty({count, columns}, left.options());
  if (bias.defined()) product.copy_(bias.detach());
  for (std::int64_t first = 0; first < count; first += block) {
    at::native::cpublas::brgemm(std::min(block, count - first), columns, inner, inner, columns,
                                columns, /*add_C=*/bias.defined(),
                                left.const_data_ptr<float>() + first * inner,
                                right.const_data_ptr<float>(),
                                product.data_ptr<float>() + first * columns, /*is_vnni=*/false);
  }
  return product;
}

}  // namespace troupe::models
