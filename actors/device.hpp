#pragma once

#include <functional>
#include <memory>

#include "actors/interfaces.hpp"
#include "runtime/cluster/checkpoint_transfer.hpp"
#include "runtime/job/job.hpp"
#include "runtime/net/gateway.hpp"
#include "runtime/worker/device_thread.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::actors {

/// What a device actor gets from its process.
struct DeviceSetup {
  // Both outlive the actor.
  worker::DeviceThread* thread = nullptr;
  worker::DeviceThread* writer = nullptr;  ///< writes checkpoints while `thread` trains on
  std::function<std::unique_ptr<worker::Trainer>(const job::Job&, Step last_step,
                                                 worker::ActivityBoard&)>
      make_trainer;
  /// Optional: fits the scheduler's job to this host, before the trainer sees it.
  std::function<void(job::Job&)> localize;
  std::shared_ptr<cluster::CheckpointTransfer> checkpoint_transfer =
      std::make_shared<cluster::CheckpointTransfer>();
  bool opens_job = true;  ///< false where the process needs neither the data nor the model
  /// Optional: makes what is called after each step that this worker takes, which may be null.
  std::function<std::function<void(const StepReport&)>(const job::Job&)> make_hooks;
  net::Gateway* gateway = nullptr;  ///< optional; it outlives the actor
  /// Optional: begins to serve other members, and gives the port.
  std::function<std::uint16_t()> listen;
};

/// The actor quits after a `stop_train`, once its thread has freed the device.
device_actor spawn_device(caf::actor_system& system, MemberId member, const DeviceSetup& setup,
                          const std::shared_ptr<worker::ActivityBoard>& activity);

}  // namespace troupe::actors
