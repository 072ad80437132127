#pragma once

#include <functional>
#include <memory>

namespace troupe::worker {

/// Where a device's work runs, one task after another. A task may block. In production this is a
/// thread; in the simulator, a fiber.
class DeviceThread {
 public:
  /// Waits for the tasks that were posted, so it must not end on CAF's pool.
  virtual ~DeviceThread() = default;
  virtual void post(std::function<void()> task) = 0;
};

std::unique_ptr<DeviceThread> start_device_thread();
/// A thread that gives way to training where cores are short.
std::unique_ptr<DeviceThread> start_writer_thread();

}  // namespace troupe::worker
