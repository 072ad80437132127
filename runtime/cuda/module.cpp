// The module's entry, and the only part of it that knows LibTorch.

#include "runtime/device/module.hpp"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/cuda/CUDAGuard.h>

#include "runtime/cuda/cuda_device.hpp"

namespace troupe::device {
namespace {

/// Sends the opening thread's LibTorch work to the compute stream, for as long as that exists.
class TorchDevice final : public CudaDevice {
 public:
  explicit TorchDevice(int index)
      : CudaDevice(index),
        current_(c10::cuda::getStreamFromExternal(compute_stream().handle(),
                                                  static_cast<c10::DeviceIndex>(index))) {}

 private:
  c10::cuda::CUDAStreamGuard current_;
};

}  // namespace
}  // namespace troupe::device

troupe::device::Device* troupe_open_cuda(int index) {
  return new troupe::device::TorchDevice(index);
}

bool troupe_libtorch_has_cuda() { return at::detail::getCUDAHooks().isBuilt(); }
