#include "runtime/data/staging.hpp"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>

namespace troupe::data {

at::Device torch_device(const device::Device& device) {
  if (device.kind() == device::Kind::cpu) return at::kCPU;
  return {at::kCUDA, static_cast<at::DeviceIndex>(device.index())};
}

at::Tensor staging_tensor(device::Device& device, at::IntArrayRef shape, at::ScalarType type) {
  const auto memory = device.allocate_host(c10::multiply_integers(shape) * at::elementSize(type));
  return at::from_blob(
      memory.get(), shape, [memory](void* /*data*/) {}, type);
}

NamedTensors upload(device::Device& device, const NamedTensors& staged) {
  NamedTensors uploaded = staged;
  if (device.kind() == device::Kind::cpu) return uploaded;
  for (auto& [name, tensor] : uploaded) {
    const at::Tensor host = tensor;
    tensor = at::empty_like(host, torch_device(device));
    device.upload(tensor.data_ptr(), host.const_data_ptr(), host.nbytes());
  }
  return uploaded;
}

}  // namespace troupe::data
