#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/device/device.hpp"

// All that the CUDA module exports.

/// False if LibTorch looked for CUDA before the module was loaded. It never looks again.
extern "C" [[gnu::visibility("default")]] bool troupe_libtorch_has_cuda();
/// The caller owns the result.
extern "C" [[gnu::visibility("default")]] troupe::device::Device* troupe_open_cuda(int index);

namespace troupe::device {

struct Module {
  decltype(&troupe_open_cuda) open = nullptr;
  std::string problem;  ///< why `open` is null
};

/// lib/libtroupe_cuda.so, beside the folder of the running program.
std::filesystem::path cuda_module_path();

/// Loads it for the life of the process, and resolves all its symbols now.
Module load_module(const std::filesystem::path& path);

struct DriverReport {
  std::vector<Gpu> gpus;
  std::string problem;  ///< why there are none
};

/// Whether NVIDIA's driver is installed. It is not started.
bool has_driver();

/// Asks that driver, if there is one, and loads nothing else of CUDA.
DriverReport probe_driver();

}  // namespace troupe::device
