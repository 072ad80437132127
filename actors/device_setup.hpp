#pragma once

#include <functional>
#include <memory>

#include "actors/device_thread.hpp"
#include "runtime/cluster/courier.hpp"
#include "runtime/engine/engine.hpp"

namespace troupe::actors {

/// What a device actor gets from its process.
struct DeviceSetup {
  // Both outlive the actor.
  DeviceThread* thread = nullptr;
  DeviceThread* writer = nullptr;  ///< writes checkpoints while `thread` trains on
  std::function<std::unique_ptr<engine::Engine>()> make_engine;
  /// Optional: fits the scheduler's job to this host, before the engine sees it.
  std::function<void(job::Job&)> localize;
  std::shared_ptr<cluster::Courier> courier = std::make_shared<cluster::Courier>();
};

}  // namespace troupe::actors
