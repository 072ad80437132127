#pragma once

#include <memory>

#include "runtime/cuda/api/runtime.hpp"
#include "runtime/cuda/nccl/backend.hpp"
#include "runtime/device/device.hpp"

namespace troupe::device {

/// A GPU, without LibTorch: module.cpp adds that.
class CudaDevice : public Device {
 public:
  explicit CudaDevice(int index, const comm::nccl::Timeouts& timeouts = {});

  Kind kind() const override { return Kind::cuda; }
  int index() const override { return index_; }
  comm::Backend& backend() override { return backend_; }

  std::shared_ptr<std::byte> allocate_host(std::size_t bytes) override;
  void upload(void* to_device, const void* from_host, std::size_t bytes) override;
  void download(void* to_host, const void* from_device, std::size_t bytes) override;
  void prefetch(void* to_device, const void* from_host, std::size_t bytes) override;
  void order_prefetches_before_compute() override;
  std::unique_ptr<Timer> make_timer() override;
  void synchronize(comm::Clock::time_point deadline, const std::stop_token& stop) override;

  cuda::Stream& compute_stream() { return compute_; }

 private:
  int index_;
  cuda::Stream compute_{cuda::Stream::Priority::normal};
  cuda::Event end_of_compute_;
  cuda::Stream copies_{cuda::Stream::Priority::normal};
  cuda::Event end_of_copies_;
  comm::nccl::NcclBackend backend_;
};

}  // namespace troupe::device
