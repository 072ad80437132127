#pragma once

#include <memory>
#include <string>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/comm/cpu_backend.hpp"
#include "runtime/device/device.hpp"

namespace troupe::device {

/// The GPUs that this process can use, by ordinal. Where there is no NVIDIA driver or no visible
/// GPU, nothing more is loaded. Otherwise this loads the CUDA module, if the build has one; so call
/// it before the first ATen call, because LibTorch looks for CUDA only once. With a driver it
/// sets an environment variable, so call it before other threads start; and a forked child can
/// then use a GPU only after an `exec`.
std::vector<Gpu> usable_gpus();
inline int count_gpus() { return static_cast<int>(usable_gpus().size()); }

/// Loads that module if there is a driver, and does not start the driver.
void load_cuda_early();

/// Why no GPU is usable although the driver shows one, which deserves a notice; else empty.
std::string why_gpus_are_unusable();

std::unique_ptr<Device> open_cpu(comm::CpuTransport transport);

/// Throws `InputError`, with the reason, if there is no such GPU.
std::unique_ptr<Device> open_gpu(int index);

}  // namespace troupe::device
