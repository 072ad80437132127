#include "runtime/cuda/cuda_device.hpp"

#include <list>
#include <stdexcept>

namespace troupe::device {
namespace {

class EventTimer final : public Timer {
 public:
  explicit EventTimer(cuda::Stream& stream) : stream_(stream) {}

  void start() override {
    if (spare_.empty()) spare_.emplace_back();
    stream_.record(spare_.front().start);
  }

  void stop() noexcept override {
    try {
      stream_.record(spare_.front().end);
      queued_.splice(queued_.end(), spare_, spare_.begin());
    } catch (const std::runtime_error&) {  // the GPU has failed, which the next wait throws
    }
  }

  std::chrono::duration<double> take() override {
    std::chrono::duration<double> total{};
    while (!queued_.empty() && queued_.front().end.is_complete()) {
      total += queued_.front().end.since(queued_.front().start);
      spare_.splice(spare_.end(), queued_, queued_.begin());
    }
    return total;
  }

 private:
  struct Stretch {
    cuda::Event start{cuda::Event::Timing::on};
    cuda::Event end{cuda::Event::Timing::on};
  };

  cuda::Stream& stream_;
  std::list<Stretch> queued_;
  std::list<Stretch> spare_;
};

}  // namespace

CudaDevice::CudaDevice(int index, const comm::nccl::Timeouts& timeouts)
    : index_(cuda::select_gpu(index)), backend_(index, compute_, timeouts) {}

std::shared_ptr<std::byte> CudaDevice::allocate_host(std::size_t bytes) {
  return cuda::allocate_pinned(bytes);
}

void CudaDevice::upload(void* to_device, const void* from_host, std::size_t bytes) {
  compute_.upload(to_device, from_host, bytes);
}

void CudaDevice::download(void* to_host, const void* from_device, std::size_t bytes) {
  compute_.download(to_host, from_device, bytes);
}

void CudaDevice::prefetch(void* to_device, const void* from_host, std::size_t bytes) {
  copies_.upload(to_device, from_host, bytes);
}

void CudaDevice::order_prefetches_before_compute() {
  copies_.record(end_of_copies_);
  compute_.wait_for(end_of_copies_);
}

std::unique_ptr<Timer> CudaDevice::make_timer() { return std::make_unique<EventTimer>(compute_); }

void CudaDevice::synchronize(comm::Clock::time_point deadline, const std::stop_token& stop) {
  compute_.record(end_of_compute_);
  backend_.wait_for(end_of_compute_, deadline, stop);
}

}  // namespace troupe::device
