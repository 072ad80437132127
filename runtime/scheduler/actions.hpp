#pragma once

// What the scheduler's decisions ask its actor to do.

#include <chrono>
#include <cstdint>
#include <variant>
#include <vector>

#include "messages/events.hpp"
#include "messages/protocol.hpp"

namespace troupe::scheduler {

using Instant = std::chrono::steady_clock::time_point;
using Seconds = std::chrono::duration<double>;

/// Names a command that waits for its answer.
using RequestId = std::uint64_t;

using WorkerMessage = std::variant<worker_admitted, worker_refused, worker_dropped, worker_accepted,
                                   barrier_passed, heartbeat, freeze, init_train, stop_train>;
using DeviceMessage = std::variant<create_comm_id, init_comm, weights_sync, store_value>;
using StageMessage = std::variant<sampler_sync, next_epoch_start, one_step_start, next_epoch_end,
                                  evaluation_start, checkpoint_start>;

/// Keeps and watches the handles of the worker whose registration is being answered.
struct Admit {
  MemberId member;
};

/// Lets go of them.
struct Forget {
  MemberId member;
};

/// To the worker whose message is being answered, member or not.
struct ToSender {
  WorkerMessage message;
};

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

struct Answer {
  RequestId request;
  command_result result;
};

struct Publish {
  events::Event event;
};

struct Staff {
  events::Staffing staffing;
};

/// The job has ended, and its members have left or had their time to.
struct Quit {};

using Action = std::variant<Admit, Forget, ToSender, ToWorker, ToDevice, ToAllStages, SpawnStage,
                            IntroduceStage, Answer, Publish, Staff, Quit>;
using Actions = std::vector<Action>;

}  // namespace troupe::scheduler
