#pragma once

// What the scheduler publishes: the one history of a run, in order.

#include <string>
#include <variant>
#include <vector>

#include "messages/protocol.hpp"

namespace troupe::events {

/// A generation's members have their ranks.
struct Planned {
  Generation generation = 0;
  std::vector<RankedMember> members;
  WorkerPlan plan;  ///< rank 0's
  Step last_step = 0;
  std::vector<std::string> layers;  ///< their names
};

/// Every rank has finished this step.
struct Stepped {
  StepReport report;
  std::int64_t epoch = 0;
  std::int64_t samples = 0;
  double learning_rate = 0;
};

struct Evaluated {
  Step step = 0;
  std::int64_t epoch = 0;
  std::int64_t samples = 0;
  std::vector<Total> totals;
  double time = 0;
};

struct MemberLost {
  RankedMember row;
  std::string cause;
};

struct Notice {
  std::string text;
};

/// Text that the final model wrote.
struct Sample {
  std::string text;
};

/// Always the last event. With `ExitStatus::done`, the final model is ready to be published.
struct Ended {
  ExitStatus status = ExitStatus::done;
  Step step = 0;
  std::string reason;
};

using Event = std::variant<Planned, Stepped, Evaluated, MemberLost, Notice, Sample, Ended>;

}  // namespace troupe::events
