#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/training/compute/chunk_pass.hpp"
#include "runtime/training/compute/compute.hpp"
#include "runtime/training/materials.hpp"
#include "runtime/worker/watch/probe.hpp"

namespace troupe::training {

/// Runs the instruction lists of every schedule, also where there is only one stage.
class Executor {
 public:
  /// All that is referred to must outlive it.
  Executor(const Materials& materials, const Network& network, const Buffers& buffers,
           const StepParts& parts, watch::Probe& probe);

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
  struct InFlight : ChunkPass {
    data::Feeder::Loan samples;
    Delivery inputs;
    NamedTensors targets;
    bool has_outputs = false;  ///< false while they are to be recomputed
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
    const auto lap = probe_.time(sends ? watch::Work::communication : watch::Work::waiting);
    return parts_.groups.connection().activity->during(kind, link.peer_stage(),
                                                       [&] { return parts_.idle.during(wait); });
  }
  void send(Link& link, const NamedTensors& tensors);
  Delivery receive(Link& link);
  void advance_links();
  void flush_links();

  const Materials& materials_;
  const Network& network_;
  const Buffers& buffers_;
  const StepParts parts_;
  watch::Probe& probe_;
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
