#pragma once

#include <memory>

#include "actors/device_setup.hpp"
#include "actors/interfaces.hpp"

namespace troupe::actors {

/// The actor quits after a `stop_train`, once its thread has freed the device.
device_actor spawn_device(caf::actor_system& system, MemberId member, const DeviceSetup& setup,
                          const std::shared_ptr<worker::ActivityBoard>& activity);

}  // namespace troupe::actors
