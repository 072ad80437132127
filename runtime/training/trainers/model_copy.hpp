#pragma once

#include "runtime/training/compute/chunk_pass.hpp"
#include "runtime/training/idle_clock.hpp"
#include "runtime/training/state/weights.hpp"
#include "runtime/training/trainers/batch.hpp"
#include "runtime/training/trainers/losses.hpp"
#include "runtime/worker/watch/probe.hpp"

namespace troupe::training {

/// A batch that has been through all layers and back.
struct RoundTrip {
  Vote vote;  ///< its norm is of the gradients that other workers have taken
  NamedTensors input_gradients;
  Losses losses;
};

/// One thread's copy of the model, or of a stage of it, and its gradients.
class ModelCopy {
 public:
  /// A variable and its dense table.
  struct Held {
    std::size_t table = 0;
    models::Variable* variable = nullptr;
    at::Tensor gradient;        ///< or data norm's additions; undefined if it has neither
    bool has_gradient = false;  ///< as of `finish`
  };

  /// It starts with the values that the tables have.
  ModelCopy(const TableContext& context, tables::Client& client,
            std::optional<int> stage = std::nullopt);

  const std::vector<Held>& held() const { return held_; }
  const Trained& trained() const { return weights_.trained(); }
  /// Those of the trained parameters, with the layout of the weights, and then the additions.
  const at::Tensor& gradients() const { return gradients_; }
  std::int64_t passes() const { return passes_; }

  /// Its tables that change as the job trains.
  const std::vector<std::size_t>& followed() const { return followed_; }
  /// From each server's answer to a pull of `wanted`.
  void take(const std::vector<std::size_t>& wanted, const std::vector<tables::Pulled>& answers);
  void pull(tables::Client& client, const std::vector<std::size_t>& wanted);
  /// Writes the buffers that forward passes update, such as running means.
  void store_buffers(tables::Client& client) const;

  IdleClock& idle() { return idle_; }
  watch::Probe& probe() { return *probe_; }
  /// Calls `wait`, whose time goes on other workers or on the tables.
  template <class Wait>
  auto on_peers(watch::Work work, Wait wait) {
    const auto lap = probe_->time(work);
    return idle_.during(wait);
  }
  /// Tells the probe whose instances come next. A later stage has no `samples`.
  void begin_pass(const Pass& pass, const NamedTensors* samples);
  /// Of a step that ends now.
  StepReport report(const Vote& vote, const Losses& losses, Step step, StepOutcome outcome);

  void forward(ChunkPass& chunk, const Delivery& inputs);
  /// Replaces the outputs by their loss. The trip has no gradients yet.
  RoundTrip score(ChunkPass& chunk, const NamedTensors& targets);
  /// With the gradients of the outputs, or none after `score`.
  void backward(ChunkPass& chunk, const std::optional<NamedTensors>& gradients = std::nullopt);
  /// All three, for a copy that has the whole model.
  RoundTrip train(const Feed& feed, const Pass& pass);

  /// Makes `gradients` those of the passes since the last call.
  void finish();
  double gradient_norm() const;
  /// What `finish` has left, for each server.
  std::vector<tables::Gradients> gradients_by_server(std::size_t servers) const;

 private:
  const TableContext& context_;
  Network network_;
  Weights weights_;
  at::Tensor gradients_;
  std::vector<Held> held_;  ///< the parameters first
  std::vector<std::size_t> followed_;
  std::map<std::size_t, at::Tensor> additions_;  ///< by place in `held_`, since the last `finish`
  std::int64_t passes_ = 0;
  std::optional<watch::Probe> probe_;
  IdleClock idle_;
};

/// That of a step's training, in the first chunk.
Pass pass_of(const TableContext& context, Step step, std::int64_t micro_batch = 0);

}  // namespace troupe::training
