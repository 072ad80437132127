#include "runtime/data/staging.hpp"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>
#include <c10/util/accumulate.h>

namespace troupe::data {

at::Tensor staging_tensor(device::Device& device, at::IntArrayRef shape, at::ScalarType type) {
  const auto memory = device.allocate_host(c10::multiply_integers(shape) * at::elementSize(type));
  return at::from_blob(
      memory.get(), shape, [memory](void* /*data*/) {}, type);
}

PixelDecoder::PixelDecoder(const Pixels& pixels, at::Device device)
    : highest_level_(at::scalar_tensor(255, at::device(device).dtype(at::kFloat))) {
  if (pixels.means.empty()) return;
  means_ = at::tensor(pixels.means).view({-1, 1, 1}).to(device);
  deviations_ = at::tensor(pixels.deviations).view({-1, 1, 1}).to(device);
}

at::Tensor PixelDecoder::operator()(const at::Tensor& bytes) const {
  at::Tensor floats = bytes.div(highest_level_);
  return means_.defined() ? floats.sub_(means_).div_(deviations_) : floats;
}

}  // namespace troupe::data
