#include "runtime/worker/device_thread.hpp"

#include <thread>
#include <utility>

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/os/queue.hpp"

namespace troupe::worker {
namespace {

class RealThread : public DeviceThread {
 public:
  RealThread(const char* name, int niceness) : thread_([=, this] { serve(name, niceness); }) {}
  ~RealThread() override { tasks_.push(nullptr); }
  void post(std::function<void()> task) override { tasks_.push(std::move(task)); }

 private:
  void serve(const char* name, int niceness) {
    ::pthread_setname_np(::pthread_self(), name);
    // On Linux each thread has its own.
    const auto self = static_cast<id_t>(::gettid());
    ::setpriority(PRIO_PROCESS, self, ::getpriority(PRIO_PROCESS, self) + niceness);
    for (;;) {
      for (auto& task : tasks_.take_all()) {
        if (!task) return;
        std::exchange(task, nullptr)();
      }
    }
  }

  os::Queue<std::function<void()>> tasks_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<DeviceThread> start_device_thread() {
  return std::make_unique<RealThread>("troupe-device", 0);
}

std::unique_ptr<DeviceThread> start_writer_thread() {
  return std::make_unique<RealThread>("troupe-writer", 10);
}

}  // namespace troupe::worker
