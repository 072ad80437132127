#include <cstring>
#include <new>
#include <utility>

#include "runtime/device/open.hpp"

namespace troupe::device {
namespace {

class HostTimer final : public Timer {
 public:
  void start() override { start_ = comm::Clock::now(); }
  void stop() noexcept override { total_ += comm::Clock::now() - start_; }
  std::chrono::duration<double> take() override { return std::exchange(total_, {}); }

 private:
  comm::Clock::time_point start_;
  comm::Clock::duration total_{};
};

/// The calling thread is its compute stream, so every call is complete when it returns.
class CpuDevice final : public Device {
 public:
  explicit CpuDevice(comm::CpuTransport transport) : backend_(comm::make_cpu_backend(transport)) {}

  Kind kind() const override { return Kind::cpu; }
  int index() const override { return 0; }
  comm::Backend& backend() override { return *backend_; }

  std::shared_ptr<std::byte> allocate_host(std::size_t bytes) override {
    constexpr std::align_val_t alignment{host_alignment_bytes};
    return {static_cast<std::byte*>(::operator new(bytes, alignment)),
            [](std::byte* memory) { ::operator delete(memory, alignment); }};
  }

  void upload(void* to_device, const void* from_host, std::size_t bytes) override {
    copy(to_device, from_host, bytes);
  }

  void download(void* to_host, const void* from_device, std::size_t bytes) override {
    copy(to_host, from_device, bytes);
  }

  void prefetch(void* to_device, const void* from_host, std::size_t bytes) override {
    copy(to_device, from_host, bytes);
  }

  void order_prefetches_before_compute() override {}

  std::unique_ptr<Timer> make_timer() override { return std::make_unique<HostTimer>(); }

  // A CPU group has reported its failure by now: ordering its work before compute waits for it.
  void synchronize(comm::Clock::time_point /*deadline*/, const std::stop_token& /*stop*/) override {
  }

 private:
  // Host memory is device memory here, so a caller may well pass one place as both ends.
  static void copy(void* to, const void* from, std::size_t bytes) {
    if (to != from && bytes > 0) std::memcpy(to, from, bytes);
  }

  std::unique_ptr<comm::Backend> backend_;
};

}  // namespace

std::unique_ptr<Device> open_cpu(comm::CpuTransport transport) {
  return std::make_unique<CpuDevice>(transport);
}

}  // namespace troupe::device
