#pragma once

// Tensors on their way between the host and a device.

#include "runtime/data/source.hpp"
#include "runtime/device/device.hpp"

namespace troupe::data {

inline at::Device torch_device(const device::Device& device) {
  if (device.kind() == device::Kind::cpu) return at::kCPU;
  return {at::kCUDA, static_cast<at::DeviceIndex>(device.index())};
}

/// See `device::takes_gpu_paths`.
inline bool takes_gpu_paths(at::Device device) {
  return device::takes_gpu_paths(device.is_cpu() ? device::Kind::cpu : device::Kind::cuda);
}

/// A CPU tensor in the device's staging memory.
at::Tensor staging_tensor(device::Device& device, at::IntArrayRef shape, at::ScalarType type);

/// Turns a field's bytes into its floats on a device, with the bits that the host would get.
class PixelDecoder {
 public:
  PixelDecoder(const Pixels& pixels, at::Device device);
  at::Tensor operator()(const at::Tensor& bytes) const;

 private:
  at::Tensor highest_level_;  ///< on the device, as a GPU multiplies by a number's reciprocal
  at::Tensor means_;
  at::Tensor deviations_;
};

}  // namespace troupe::data
