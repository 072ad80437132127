#include "runtime/training/compute/model_compute.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "runtime/training/compute/executor.hpp"
#include "runtime/training/compute/watching.hpp"
#include "runtime/training/optim/optimizer.hpp"
#include "runtime/training/state/initial_weights.hpp"
#include "runtime/training/state/weights.hpp"

namespace troupe::training {
namespace {

/// One stage's and shard's layers of a model, and the optimizer of the job file.
class ModelCompute : public Compute {
 public:
  ModelCompute(std::shared_ptr<const Materials> materials, at::Device device,
               const WorkerPlan& plan)
      : materials_(std::move(materials)),
        plan_(plan),
        network_(materials_->model, plan, job().train, device),
        weights_(network_.state(), job(), network_.uses()),
        buffers_(buffers_by_chunk(), device),
        optimizer_(job().optimizer, weights_.trained()) {}

  bool suits(const init_train& order) const override {
    return order.plan.holds_the_layers_of(plan_);
  }

  const Trained& trained() const override { return weights_.trained(); }
  Buffers& buffers() override { return buffers_; }

  ReplicaState state() override {
    ReplicaState state{.arrays = weights_.arrays()};
    std::ranges::copy(optimizer_.arrays(), std::back_inserter(state.arrays));
    for (const models::Variable* variable : network_.state().variables()) {
      // The further names come first, so that the variable's own is the one that is read last.
      for (const std::string& alias : variable->aliases) {
        const std::string key = checkpoint::model_key(alias);
        state.tensors.push_back(tensor_of(*variable, key, variable->value, key));
      }
      state.tensors.push_back(
          tensor_of(*variable, checkpoint::model_key(variable->name), variable->value, ""));
    }
    for (std::size_t index = 0; index < trained().size(); ++index) {
      const models::Parameter& parameter = *trained().parameters[index];
      const auto slots = optimizer_.state_of(index);
      // Without the first, the others mean nothing.
      const std::string first = checkpoint::optimizer_key(slots.front().first, parameter.name);
      for (const auto& [slot, value] : slots) {
        state.tensors.push_back(
            tensor_of(parameter, checkpoint::optimizer_key(slot, parameter.name), value, first));
      }
    }
    return state;
  }

  void reset(bool with_weights) override {
    optimizer_.reset();
    if (!with_weights) return;
    const InitialWeights initial(job(), materials_->model);
    models::State& state = network_.state();
    for (models::Variable* variable : state.variables()) {
      variable->value.detach().copy_(state.local_block(*variable, initial.value_of(*variable)));
    }
  }

  void adopt_state() override {
    optimizer_.reread_state();
    buffers_.adopt();
  }

  void join(const StepParts& parts) override {
    const Groups& groups = parts.groups;
    watcher_.emplace(job(), materials_->model, *materials_->sources.train,
                     post_of(job(), groups.plan(), groups.connection()));
    probe_.emplace(*watcher_,
                   variables_of(job(), network_.state(), trained(), parts.sync.gradients()),
                   [&groups] { groups.synchronize(); });
    executor_.emplace(*materials_, network_, buffers_, parts, *probe_);
  }

  void leave() override {
    executor_.reset();
    probe_.reset();
    watcher_.reset();
    buffers_.restore();  // a forward pass may have been cut short
  }

  void compute(const worker::Batch& batch, const Instructions& instructions) override {
    watcher_->start_from(batch.step - 1);
    probe_->begin_step(batch.step);
    is_watching_step_ = true;
    run(*executor_, batch, instructions);
  }

  void see_gradients() override { probe_->check_variables(); }

  void see_vote(const Vote& vote) override {
    executor_->release_staging();
    probe_->see_result(vote.loss / static_cast<double>(vote.count), vote.gradient_count);
    if (!vote.finite) end_step();  // as the job may end with it
  }

  void update(const worker::Update& update, Sync& sync) override {
    // A replica that steps alone may have had nothing of a short batch.
    if (update.gradient_divisor > 0) optimizer_.step(update, sync.gradients(), sync.used());
    buffers_.commit();
  }

  std::vector<Total> end_step() override {
    if (std::exchange(is_watching_step_, false)) probe_->end_step();
    return plan_.coordinate().shard == 0 ? executor_->losses() : std::vector<Total>();
  }

  worker::Evaluation evaluate(const Instructions& instructions) override {
    const worker::Evaluation evaluation = executor_->evaluate(instructions);
    return plan_.coordinate().shard == 0 ? evaluation : worker::Evaluation{};
  }

  void rest(const checkpoint_start& /*order*/) override { watcher_->finish(); }
  watch::Probe* probe() override { return probe_ ? &*probe_ : nullptr; }

 private:
  virtual void run(Executor& executor, const worker::Batch& batch,
                   const Instructions& instructions) {
    executor.train(batch, instructions);
  }

  const job::Job& job() const { return materials_->job; }

  std::vector<at::Tensor> buffers_by_chunk() const {
    std::vector<at::Tensor> bytes(plan_.net_map.size());
    for (int chunk = 0; chunk < std::ssize(bytes); ++chunk)
      bytes[chunk] = weights_.bytes_of(network_.buffers_of(chunk));
    return bytes;
  }

  /// `value` is the variable's own, or some of the optimizer's state for it.
  StateTensor tensor_of(const models::Variable& variable, std::string key, const at::Tensor& value,
                        std::string needs) const {
    const Coordinate at = plan_.coordinate();
    const TiedParameter* tied = plan_.find_tied(variable.name);
    StateTensor tensor{
        std::move(key),        value.detach(),   {},
        value.requires_grad(), std::move(needs), !tied || tied->users.front() == at.stage};
    if (variable.sharded_axis && value.dim() > 0)
      tensor.block = {*variable.sharded_axis, at.shard, plan_.mesh.shards};
    return tensor;
  }

  const std::shared_ptr<const Materials> materials_;
  const WorkerPlan plan_;  ///< its first
  Network network_;
  Weights weights_;
  Buffers buffers_;
  Optimizer optimizer_;

  // Of one generation.
  std::optional<watch::Watcher> watcher_;
  std::optional<watch::Probe> probe_;
  std::optional<Executor> executor_;
  bool is_watching_step_ = false;
};

/// A job that infers: its steps have only forward passes, and change nothing.
class Inference : public ModelCompute {
 public:
  using ModelCompute::ModelCompute;
  void update(const worker::Update& /*update*/, Sync& /*sync*/) override {}

 private:
  void run(Executor& executor, const worker::Batch& batch,
           const Instructions& instructions) override {
    executor.infer(batch, instructions);
  }
};

}  // namespace

Workload open_model(const job::Job& job, std::shared_ptr<cluster::BatchExchange> exchange) {
  const auto materials = std::make_shared<const Materials>(job, std::move(exchange));
  return {describe_data(job::fingerprints_of(job), materials->sources),
          [materials](at::Device device, const WorkerPlan& plan) -> std::unique_ptr<Compute> {
            if (materials->job.train.infer)
              return std::make_unique<Inference>(materials, device, plan);
            return std::make_unique<ModelCompute>(materials, device, plan);
          }};
}

}  // namespace troupe::training
