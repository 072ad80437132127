#pragma once

// What the scheduler's decisions ask its actor to do.

#include <chrono>
#include <variant>
#include <vector>

#include "messages/events.hpp"
#include "messages/protocol.hpp"

namespace troupe::control {

using Instant = std::chrono::steady_clock::time_point;
using Seconds = std::chrono::duration<double>;

using WorkerMessage =
    std::variant<worker_accepted, worker_refused, heartbeat, init_train, stop_train>;
using DeviceMessage =
    std::variant<create_comm_id, init_comm, weights_sync, store_value, save_model>;
using StageMessage =
    std::variant<sampler_sync, next_epoch_start, one_step_start, next_epoch_end, evaluation_start>;

struct ToWorker {
  MemberId member;
  WorkerMessage message;
};

struct ToDevice {
  MemberId member;
  DeviceMessage message;
};

struct ToAllStages {
  StageMessage message;
};

struct SpawnStage {
  MemberId member;
  init_stage arguments;
};

/// Gives one member's stage the handle of another's.
struct IntroduceStage {
  MemberId member;
  MemberId peer;
  stage_peer message;
};

struct Publish {
  events::Event event;
};

/// The job has ended, and its members have left or had their time to.
struct Quit {};

using Action =
    std::variant<ToWorker, ToDevice, ToAllStages, SpawnStage, IntroduceStage, Publish, Quit>;
using Actions = std::vector<Action>;

}  // namespace troupe::control
