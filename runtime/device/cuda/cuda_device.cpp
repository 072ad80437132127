#include "runtime/device/cuda/cuda_device.hpp"

namespace troupe::device {

CudaDevice::CudaDevice(int index, const comm::nccl::Patience& patience)
    : index_(cuda::select_gpu(index)), backend_(index, compute_, patience) {}

std::shared_ptr<std::byte> CudaDevice::allocate_host(std::size_t bytes) {
  return cuda::allocate_pinned(bytes);
}

void CudaDevice::upload(void* to_device, const void* from_host, std::size_t bytes) {
  compute_.upload(to_device, from_host, bytes);
}

void CudaDevice::download(void* to_host, const void* from_device, std::size_t bytes) {
  compute_.download(to_host, from_device, bytes);
}

void CudaDevice::synchronize(comm::Clock::time_point deadline, const std::stop_token& stop) {
  compute_.record(end_of_compute_);
  backend_.wait_for(end_of_compute_, deadline, stop);
}

}  // namespace troupe::device
