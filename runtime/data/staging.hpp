#pragma once

// Tensors on their way between the host and a device.

#include "runtime/data/named_tensors.hpp"
#include "runtime/device/device.hpp"

namespace troupe::data {

at::Device torch_device(const device::Device& device);

/// A CPU tensor in the device's staging memory.
at::Tensor staging_tensor(device::Device& device, at::IntArrayRef shape, at::ScalarType type);

/// Queues the copy of staged tensors to the device. On a CPU they are used where they are.
NamedTensors upload(device::Device& device, const NamedTensors& staged);

}  // namespace troupe::data
