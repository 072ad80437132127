#pragma once

#include <functional>
#include <memory>

#include "actors/device_thread.hpp"
#include "actors/interfaces.hpp"
#include "runtime/engine/engine.hpp"

namespace troupe::actors {

struct DeviceSetup {
  DeviceThread* thread = nullptr;  ///< outlives the actor
  std::function<std::unique_ptr<engine::Engine>()> make_engine;
};

/// The actor quits after a `stop_train`, once its thread has freed the device.
device_actor spawn_device(caf::actor_system& system, const scheduler_actor& scheduler,
                          MemberId member, const DeviceSetup& setup);

}  // namespace troupe::actors
