#include <array>
#include <cstdint>
#include <cstdlib>

#include <dlfcn.h>

#include "messages/text.hpp"
#include "runtime/device/module.hpp"

namespace troupe::device {
namespace {

// From cuda.h, which a build without the GPU module does not have.
constexpr int success = 0;
constexpr int stub_library = 34;
constexpr int no_device = 100;
constexpr int not_found = 500;

constexpr const char* no_visible_gpu = "the NVIDIA driver shows no GPU (see CUDA_VISIBLE_DEVICES)";

std::string explain(int result) {
  if (result == stub_library) return "libcuda.so.1 is the CUDA toolkit's stub, not a driver";
  if (result == no_device) return no_visible_gpu;
  if (result == not_found) return "libcuda.so.1 is not NVIDIA's driver, or is too old for CUDA 13";
  return concat("the NVIDIA driver failed to start, with CUDA error ", result);
}

// Never closed: a driver that has been initialised has threads of its own.
void* open_driver() { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL); }

template <class... Arguments>
int call(void* driver, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  return function == nullptr ? not_found : function(arguments...);
}

int describe(void* driver, int ordinal, Gpu& gpu) {
  int device = 0;
  std::array<std::uint64_t, 2> uuid{};
  std::array<char, 256> model{};
  int result = call(driver, "cuDeviceGet", &device, ordinal);
  // The second version tells apart the instances of a GPU that is divided.
  if (result == success) result = call(driver, "cuDeviceGetUuid_v2", uuid.data(), device);
  if (result == success) result = call(driver, "cuDeviceGetName", model.data(), 255, device);
  std::size_t memory_bytes = 0;
  if (result == success) result = call(driver, "cuDeviceTotalMem_v2", &memory_bytes, device);
  gpu = {join(uuid, "-"), model.data(), static_cast<std::int64_t>(memory_bytes)};
  return result;
}

}  // namespace

bool has_driver() { return open_driver() != nullptr; }

DriverReport probe_driver() {
  void* driver = open_driver();
  if (driver == nullptr) return {.problem = concat("there is no NVIDIA driver (", dlerror(), ")")};

  // Streams that share a hardware queue wait for each other, and there are only 8 by default: a
  // receive could hold up the send that its peer is waiting for.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);

  int count = 0;
  int result = call(driver, "cuInit", 0U);
  if (result == success) result = call(driver, "cuDeviceGetCount", &count);
  std::vector<Gpu> gpus;
  while (result == success && std::ssize(gpus) < count) {
    const int ordinal = static_cast<int>(gpus.size());
    result = describe(driver, ordinal, gpus.emplace_back());
  }
  if (result != success) return {.problem = explain(result)};
  return {.gpus = gpus, .problem = gpus.empty() ? no_visible_gpu : ""};
}

}  // namespace troupe::device
