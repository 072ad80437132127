#include "actors/device_thread.hpp"

#include <thread>
#include <utility>

#include <pthread.h>

#include "runtime/os/queue.hpp"

namespace troupe::actors {
namespace {

class RealThread : public DeviceThread {
 public:
  ~RealThread() override { tasks_.push(nullptr); }
  void post(std::function<void()> task) override { tasks_.push(std::move(task)); }

 private:
  void serve() {
    ::pthread_setname_np(::pthread_self(), "troupe-device");
    for (;;) {
      for (const auto& task : tasks_.take_all()) {
        if (!task) return;
        task();
      }
    }
  }

  os::Queue<std::function<void()>> tasks_;
  std::jthread thread_{[this] { serve(); }};
};

}  // namespace

std::unique_ptr<DeviceThread> start_device_thread() { return std::make_unique<RealThread>(); }

}  // namespace troupe::actors
