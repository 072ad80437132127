#include "runtime/device/driver.hpp"

#include <cstdlib>

#include <dlfcn.h>

#include "messages/text.hpp"

namespace troupe::device {
namespace {

// From cuda.h, which a build without the GPU module does not have.
constexpr int success = 0;
constexpr int stub_library = 34;
constexpr int no_device = 100;

constexpr const char* no_visible_gpu = "the NVIDIA driver shows no GPU (see CUDA_VISIBLE_DEVICES)";

std::string explain(int result) {
  if (result == stub_library) return "libcuda.so.1 is the CUDA toolkit's stub, not a driver";
  if (result == no_device) return no_visible_gpu;
  return concat("the NVIDIA driver failed to start, with CUDA error ", result);
}

}  // namespace

DriverReport probe_driver() {
  // Never closed: a driver that has been initialised has threads of its own.
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (driver == nullptr) return {.problem = concat("there is no NVIDIA driver (", dlerror(), ")")};

  const auto initialise = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  if (initialise == nullptr || count == nullptr) {
    return {.problem = "libcuda.so.1 is not NVIDIA's driver"};
  }

  // Streams that share a hardware queue wait for each other, and there are only 8 by default: a
  // receive could hold up the send that its peer is waiting for.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);

  int gpus = 0;
  int result = initialise(0);
  if (result == success) result = count(&gpus);
  if (result != success) return {.problem = explain(result)};
  return {.gpus = gpus, .problem = gpus == 0 ? no_visible_gpu : ""};
}

}  // namespace troupe::device
