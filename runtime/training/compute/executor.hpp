#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/cluster/batch_exchange.hpp"
#include "runtime/data/feeder.hpp"
#include "runtime/training/compute/link.hpp"
#include "runtime/training/compute/network.hpp"
#include "runtime/training/idle_clock.hpp"
#include "runtime/training/sync/reducer.hpp"
#include "runtime/training/sync/vote.hpp"
#include "runtime/worker/watch/probe.hpp"

namespace troupe::training {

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
  IdleClock& idle;
  watch::Probe& probe;
};

/// Runs the instruction lists of every schedule, also where there is only one stage.
class Executor {
 public:
  Executor(Workbench bench, const data::Sources& sources, cluster::BatchExchange* exchange,
           const WorkerPlan& plan);

  void train(const worker::Batch& batch, const Instructions& instructions);
  /// Runs only the forward passes of a step.
  void infer(const worker::Batch& batch, const Instructions& instructions);
  worker::Evaluation evaluate(const Instructions& instructions);
  /// This rank's part of each of the last step's named losses.
  std::vector<Total> losses() const { return losses_.read(); }

  /// Sends are over and the device has done all that was queued, so staging memory is free again.
  void release_staging() { still_read_.clear(); }

 private:
  /// A micro-batch in one chunk, from its forward pass to the end of its backward pass.
  struct InFlight {
    Pass pass;
    data::Feeder::Loan samples;
    Delivery inputs;
    NamedTensors targets;
    std::optional<NamedTensors>
        outputs;  ///< of the last chunk, the loss; none, if to be recomputed
    NamedTensors input_gradients;
    models::DeferredWork deferred;
  };

  enum class Activations { keep, recompute };

  void forward(const worker::Batch& batch, const Instruction& instruction, Activations activations);
  void backward(InFlight& flight);
  /// Runs the chunk with autograd. Returns the loss if it is the last.
  std::optional<models::Tally> compute(InFlight& flight, const Delivery& inputs);
  /// The first chunk reads its inputs and passes the targets on; the others receive theirs.
  void gather_inputs(InFlight& flight, std::optional<data::Feeder>& feeder, Cursor cursor,
                     std::optional<std::uint64_t> shuffle_seed);
  void expect_transfers(const Instructions& instructions);
  void reserve_staging(std::optional<data::Feeder>& feeder, const Instructions& instructions);
  template <class Wait>
  auto wait_on(const Link& link, Activity::Kind kind, Wait wait) {
    const bool sends = kind == Activity::Kind::sending;
    const auto lap = bench_.probe.time(sends ? watch::Work::communication : watch::Work::waiting);
    return bench_.groups.connection().activity->during(kind, link.peer_stage(),
                                                       [&] { return bench_.idle.during(wait); });
  }
  void send(Link& link, const NamedTensors& tensors);
  Delivery receive(Link& link);
  void advance_links();
  void flush_links();

  Workbench bench_;
  int last_chunk_;
  bool splits_backward_;
  plan::Deal deal_;
  models::Totals losses_;
  std::optional<data::Feeder> train_;
  std::optional<data::Feeder> test_;
  std::map<int, Link> links_;  ///< by the earlier of their two chunks, or `targets_link`
  std::map<std::pair<int, int>, InFlight> in_flight_;  ///< by micro-batch and chunk
  std::vector<data::Feeder::Loan> still_read_;         ///< by uploads or sends
};

}  // namespace troupe::training
