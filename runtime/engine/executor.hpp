#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/data/feeder.hpp"
#include "runtime/engine/ballot.hpp"
#include "runtime/engine/network.hpp"
#include "runtime/engine/reducer.hpp"

namespace troupe::engine {

/// The parts of an engine that an instruction list works on.
struct Workbench {
  const job::Job& job;
  device::Device& device;
  const models::Model& model;
  const Network& network;
  const models::Loss& loss;
  Weights& weights;
  Reducer& reducer;
  Ballot& ballot;
  const Groups& groups;
};

/// Runs instruction lists.
class Executor {
 public:
  Executor(Workbench bench, const data::Sources& sources, const WorkerPlan& plan);

  void train(const Batch& batch, const Instructions& instructions);
  Evaluation evaluate(const Instructions& instructions);

  /// The device has done all that was queued, so staging memory is free again.
  void release_staging() { uploading_.clear(); }

 private:
  /// A micro-batch between its forward and its backward pass.
  struct InFlight {
    data::Feeder::Loan samples;
    at::Tensor loss;
  };

  void forward(const Batch& batch, int micro_batch);
  void backward(int micro_batch);
  NamedTensors to_device(const data::Feeder::Loan& samples);

  Workbench bench_;
  data::Feeder train_;
  std::optional<data::Feeder> test_;
  std::map<int, InFlight> in_flight_;
  std::vector<data::Feeder::Loan> uploading_;
};

}  // namespace troupe::engine
