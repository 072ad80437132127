#pragma once

#include <memory>

#include "runtime/engine/network.hpp"
#include "runtime/engine/optimizer.hpp"
#include "runtime/engine/reducer.hpp"
#include "runtime/models/loss.hpp"

namespace troupe::engine {

/// What outlives a generation: the model, its state and its data.
struct Replica {
  Replica(job::Job settings, const WorkerPlan& plan);

  void take_initial_weights();

  const job::Job job;
  const std::unique_ptr<device::Device> device;
  const data::Sources sources;
  const models::Model model;
  const std::unique_ptr<models::Loss> loss;
  Network network;
  Weights weights;
  Reducer reducer;
  Optimizer optimizer;
};

}  // namespace troupe::engine
