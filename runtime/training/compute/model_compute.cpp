#include "runtime/training/compute/model_compute.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "runtime/training/compute/executor.hpp"
#include "runtime/training/compute/watching.hpp"
#include "runtime/training/optim/fused_pieces.hpp"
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
        buffers_(buffers_by_chunk(), device) {}

  bool suits(const init_train& order) const override {
    return order.plan.holds_the_layers_of(plan_);
  }

  const Trained& trained() const override { return weights_.trained(); }
  Buffers& buffers() override { return buffers_; }

  ReplicaState state() override {
    ReplicaState state{.arrays = weights_.arrays()};
    for (const models::Variable* variable : network_.state().variables()) {
      // The further names come first, so that the variable's own is the one that is read last.
      for (const std::string& alias : variable->aliases) {
        StateTensor& tensor = state.tensors.emplace_back(weights_of(*variable));
        tensor.key = tensor.needs = checkpoint::model_key(alias);
      }
      state.tensors.push_back(weights_of(*variable));
    }
    add_optimizer_state(state);
    return state;
  }

  void reset(bool with_weights) override {
    reset_optimizer();
    if (!with_weights) return;
    const InitialWeights initial(job(), materials_->model);
    for (const models::Variable* variable : network_.state().variables()) {
      const StateTensor own = weights_of(*variable);
      if (own.value.numel() > 0) own.take_from(initial.value_of(*variable));
    }
  }

  void adopt_state() override { buffers_.adopt(); }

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
    job().train.infer ? executor_->infer(batch, instructions)
                      : executor_->train(batch, instructions);
  }

  void see_gradients() override { probe_->check_variables(); }

  void see_vote(const Vote& vote) override {
    executor_->release_staging();
    probe_->see_result(vote.loss / static_cast<double>(vote.count), vote.count);
    if (!vote.finite) end_step();  // as the job may end with it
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

 protected:
  virtual StateTensor weights_of(const models::Variable& variable) const {
    return tensor_of(variable, variable.value);
  }
  virtual void add_optimizer_state(ReplicaState& state) = 0;
  virtual void reset_optimizer() = 0;

  const job::Job& job() const { return materials_->job; }

  std::vector<at::Tensor> buffers_by_chunk() const {
    std::vector<at::Tensor> bytes(plan_.net_map.size());
    for (int chunk = 0; chunk < std::ssize(bytes); ++chunk)
      bytes[chunk] = weights_.bytes_of(network_.buffers_of(chunk));
    return bytes;
  }

  /// `value` is the variable's own, or the optimizer's `slot` for it.
  StateTensor tensor_of(const models::Variable& variable, const at::Tensor& value,
                        const std::string& slot = "") const {
    const Coordinate at = plan_.coordinate();
    const TiedParameter* tied = plan_.find_tied(variable.name);
    StateTensor tensor{checkpoint::model_key(variable.name),
                       value.detach(),
                       {},
                       slot.empty() && value.requires_grad(),
                       "",
                       !tied || tied->users.front() == at.stage};
    if (variable.sharding && plan_.mesh.shards > 1 && value.dim() > 0) {
      tensor.block = {*variable.sharding, variable.shape[variable.sharding->axis], at.shard,
                      plan_.mesh.shards};
    }
    if (slot.empty()) return tensor;
    tensor.key = checkpoint::optimizer_key(slot, variable.name);
    // Without the first, the others mean nothing.
    const std::vector<std::string> slots = slots_of(variable);
    tensor.needs = checkpoint::optimizer_key(slots.empty() ? slot : slots.front(), variable.name);
    return tensor;
  }

  std::vector<std::string> slots_of(const models::Variable& parameter) const {
    return slot_names(job().optimizer, job::group_of(job().optimizer, parameter.name));
  }

  const std::shared_ptr<const Materials> materials_;
  const WorkerPlan plan_;  ///< its first
  Network network_;
  Weights weights_;
  Buffers buffers_;

 private:
  // Of one generation.
  std::optional<watch::Watcher> watcher_;
  std::optional<watch::Probe> probe_;
  std::optional<Executor> executor_;
  bool is_watching_step_ = false;
};

class WholeModel : public ModelCompute {
 public:
  using ModelCompute::ModelCompute;

  void adopt_state() override {
    optimizer_.reread_state();
    ModelCompute::adopt_state();
  }

  void update(const worker::Update& update, Sync& sync) override {
    if (job().train.infer || update.gradient_divisor == 0) return;
    optimizer_.step(update, sync.gradients(), sync.used());
    buffers_.commit();
  }

 private:
  void add_optimizer_state(ReplicaState& state) override {
    std::ranges::copy(optimizer_.arrays(), std::back_inserter(state.arrays));
    for (std::size_t index = 0; index < trained().size(); ++index) {
      for (const auto& [slot, value] : optimizer_.state_of(index))
        state.tensors.push_back(tensor_of(*trained().parameters[index], value, slot));
    }
  }

  void reset_optimizer() override { optimizer_.reset(); }

  Optimizer optimizer_{job().optimizer, weights_.trained()};
};

class PartitionedModel : public ModelCompute {
 public:
  using ModelCompute::ModelCompute;

  PartitionedState* partition() override { return &partition_; }
  void update(const worker::Update& /*update*/, Sync& /*sync*/) override {}

 private:
  std::vector<std::size_t> groups() const {
    std::vector<std::size_t> groups;
    for (const models::Parameter& parameter : network_.state().parameters())
      groups.push_back(job::group_of(job().optimizer, parameter.name));
    return groups;
  }

  std::vector<PartitionedParameter> describe() const {
    std::vector<PartitionedParameter> all;
    for (const models::Parameter& parameter : network_.state().parameters()) {
      PartitionedParameter& one =
          all.emplace_back(PartitionedParameter{parameter.name, {parameter.value}});
      for (const auto& [twin, original] : network_.state().uses()) {
        if (original == &parameter && twin != original) one.values.push_back(twin->value);
      }
      const std::set<int>& users = network_.users().at(parameter.name);
      if (job().cluster.partition == job::Partitioned::parameters) one.layers = users;
      one.chunk = plan_.chunk_of(*users.begin());
      if (parameter.value.requires_grad()) one.slots = slots_of(parameter).size();
      one.is_tied = one.values.size() > 1 || plan_.find_tied(parameter.name) != nullptr;
    }
    return all;
  }

  StateTensor weights_of(const models::Variable& variable) const override {
    const StateTensor whole = ModelCompute::weights_of(variable);
    const auto index = partition_.index_of(variable.name);
    return index ? partition_.piece_of(*index, 0, whole) : whole;
  }

  void add_optimizer_state(ReplicaState& state) override {
    state.arrays.push_back(optimizer_.counters());
    for (const models::Parameter* parameter : trained().parameters) {
      const std::size_t index = partition_.index_of(parameter->name).value();
      for (std::size_t array = 1; const std::string& slot : slots_of(*parameter))
        state.tensors.push_back(
            partition_.piece_of(index, array++, tensor_of(*parameter, parameter->value, slot)));
      state.tensors.push_back(
          tensor_of(*parameter, optimizer_.counters()[static_cast<std::int64_t>(index)], "step"));
    }
  }

  // A new part has zeros.
  void reset_optimizer() override {
    const job::Optimizer& settings = job().optimizer;
    if (settings.kind != job::OptimizerKind::adagrad) return;
    for (const models::Parameter* parameter : trained().parameters) {
      const auto& options = job::options_of(settings, job::group_of(settings, parameter->name));
      partition_.piece_of(partition_.index_of(parameter->name).value(), 1, {})
          .value.fill_(options.initial_accumulator_value);
    }
  }

  FusedPieces optimizer_{job().optimizer, groups()};
  PartitionedState partition_{describe(),
                              optimizer_,
                              buffers_,
                              {trained().options, bucket_bytes(job(), trained().options.device()),
                               trained().options.device().is_cpu()}};
};

}  // namespace

Workload open_model(const job::Job& job, std::shared_ptr<cluster::BatchExchange> exchange) {
  const auto materials = std::make_shared<const Materials>(job, std::move(exchange));
  return {describe_data(job::fingerprints_of(job), materials->sources),
          [materials](at::Device device, const WorkerPlan& plan) -> std::unique_ptr<Compute> {
            if (materials->job.cluster.has_ranges())
              return std::make_unique<PartitionedModel>(materials, device, plan);
            return std::make_unique<WholeModel>(materials, device, plan);
          }};
}

}  // namespace troupe::training
