#pragma once

#include <memory>

#include "runtime/comm/cpu_backend.hpp"
#include "runtime/device/device.hpp"

namespace troupe::device {

/// How many GPUs this process can use. Where there is no NVIDIA driver or no visible GPU it is 0,
/// and nothing more is loaded. Otherwise this loads the CUDA module, if the build has one; so call
/// it before the first ATen call, because LibTorch looks for CUDA only once.
int count_gpus();

std::unique_ptr<Device> open_cpu(comm::CpuTransport transport);

/// Throws `InputError`, with the reason, if there is no such GPU.
std::unique_ptr<Device> open_gpu(int index);

}  // namespace troupe::device
