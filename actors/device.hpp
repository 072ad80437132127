#pragma once

#include <functional>
#include <memory>

#include "actors/device_thread.hpp"
#include "actors/interfaces.hpp"
#include "runtime/cluster/courier.hpp"
#include "runtime/engine/engine.hpp"

namespace troupe::actors {

struct DeviceSetup {
  // Both outlive the actor.
  DeviceThread* thread = nullptr;
  DeviceThread* writer = nullptr;  ///< writes checkpoints while `thread` trains on
  std::function<std::unique_ptr<engine::Engine>()> make_engine;
  std::shared_ptr<cluster::Courier> courier = std::make_shared<cluster::Courier>();
};

/// The actor quits after a `stop_train`, once its thread has freed the device.
device_actor spawn_device(caf::actor_system& system, MemberId member, const DeviceSetup& setup,
                          const std::shared_ptr<engine::ActivityBoard>& activity);

}  // namespace troupe::actors
