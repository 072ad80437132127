#pragma once

#include <functional>
#include <optional>

#include "runtime/script/script_model.hpp"
#include "runtime/script/script_partition.hpp"
#include "runtime/script/turns.hpp"

namespace troupe::script {

class ScriptCompute;

/// What a script's computes share. It outlives them.
struct Context {
  Turns turns;
  std::optional<ScriptModel> model;
  at::Device device = at::kCPU;
  std::int64_t train_samples = 0;
  std::int64_t test_samples = 0;
  /// Whether the optimizers are known to hold on to no gradient, so that these need no copy.
  bool lends_gradients = false;
  at::Tensor counters;  ///< for a partition, of the script's optimizers
  ScriptCompute* compute = nullptr;
  std::optional<WorkerPlan> plan;  ///< the last that it had a rank in
  bool has_final_state = false;
  Step final_step = 0;
};

/// Computes in a script's own loop, on its own tensors, which it restores in place.
class ScriptCompute : public training::LoopCompute {
 public:
  ScriptCompute(Context& context, const job::Job& job, const WorkerPlan& plan);
  ScriptCompute(const ScriptCompute&) = delete;
  ScriptCompute& operator=(const ScriptCompute&) = delete;
  ~ScriptCompute() override { context_.compute = nullptr; }

  // For the script, in its turn.

  /// Ends a pass. Unless they are empty, only `inputs` get gradients.
  void backward(const at::Tensor& loss, std::int64_t count, const std::vector<at::Tensor>& inputs);
  using LoopCompute::add_figure;
  bool is_own_layer(int layer) const { return chunk_of(layer).has_value(); }

  bool suits(const init_train& order) const override;
  bool holds_state() const override;
  training::ReplicaState state() override;
  void reset(bool with_weights) override;
  training::PartitionedState* partition() override {
    return partition_ ? &partition_->state() : nullptr;
  }
  void adopt_state() override {
    context_.has_final_state = false;
    pending_loss_.reset();
  }
  void see_new_weights() override;
  void join(const training::StepParts& parts) override;
  void update(const worker::Update& update, training::Sync& sync) override;
  std::vector<Total> end_step() override;
  void rest(const checkpoint_start& order) override {
    context_.has_final_state = order.ends_run;
    context_.final_step = order.step;
  }

 protected:
  /// None, if it is another stage's.
  std::optional<int> chunk_of(int layer) const;
  /// Of `pass_`. Throws `PeerError` if the generation has ended.
  Turn turn_for(Turn::Kind kind) const;
  /// Runs forward passes, and names a parameter that they write.
  void watch_passes(const std::function<void()>& work);

  Context& context_;
  const WorkerPlan plan_;  ///< its first
  std::optional<ScriptPartition> partition_;

 private:
  void run_pass() override;
  std::vector<Total> score() override;

  /// Gives the name of a parameter that `work` has written. A write through `.data` leaves the
  /// version as it is, so the first of some `calls` also compares values. With a partition, ever
  /// rarer ones do too.
  std::optional<std::string> find_write(const std::function<void()>& work, std::uint64_t& calls);
  void give_update_turn(double loss);

  std::uint64_t passes_watched_ = 0;
  std::uint64_t updates_watched_ = 0;
  std::optional<double> pending_loss_;  ///< of an update that the script has yet to hear of
  std::exception_ptr interruption_;
};

}  // namespace troupe::script
