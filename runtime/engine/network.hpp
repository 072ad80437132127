#pragma once

#include <memory>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/models/model.hpp"

namespace troupe::engine {

/// Names a forward pass, and so keys its random draws.
struct Pass {
  bool training = false;
  std::uint64_t seed = 0;
  Step step = 0;
  std::int64_t micro_batch = 0;
};

/// The layers that one worker holds.
class Network {
 public:
  Network(const models::Model& model, const WorkerPlan& plan, job::Precision precision,
          at::Device device);

  models::State& state() { return state_; }

  NamedTensors forward(NamedTensors tensors, const Pass& pass, comm::Group* shards) const;

 private:
  models::State state_;
  std::vector<std::unique_ptr<models::Layer>> layers_;
  job::Precision precision_;
  at::Device device_;
};

}  // namespace troupe::engine
