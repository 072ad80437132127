// The trainer `collective`, for replicas that step alone. The run's model is the mean of their
// weights, with the buffers and the optimizer's state of one of them.

#include <algorithm>
#include <map>

#include <ATen/TensorOperators.h>
#include <c10/util/ScopeExit.h>

#include "runtime/training/state/snapshots.hpp"
#include "runtime/training/sync/averaged_weights.hpp"
#include "runtime/training/trainers/collective.hpp"

namespace troupe::training {
namespace {

class AveragingTrainer : public CollectiveTrainer {
 public:
  using CollectiveTrainer::CollectiveTrainer;
  AveragingTrainer(const AveragingTrainer&) = delete;
  AveragingTrainer& operator=(const AveragingTrainer&) = delete;
  ~AveragingTrainer() override { leave(); }

  void connect(const worker::Connection& connection) override {
    CollectiveTrainer::connect(connection);
    outer_->join(groups_.value());
  }

  void disconnect() override {
    CollectiveTrainer::disconnect();
    if (outer_) outer_->leave();
  }

  void sync(const weights_sync& order) override {
    sync_order_ = order;
    CollectiveTrainer::sync(order);
  }

  worker::Evaluation evaluate(const run_evaluation& order) override {
    Model model = fetch_model(order.step);
    swap_with(model);
    const auto go_back = c10::make_scope_exit([&] { swap_with(model); });
    return CollectiveTrainer::evaluate(order);
  }

  std::unique_ptr<worker::Snapshot> snapshot(const checkpoint_start& order) override {
    Model model = fetch_model(order.step);
    std::vector<at::Tensor> residuals;
    for (std::size_t index = 0; job_.has_residuals() && index < trained().size(); ++index)
      residuals.push_back(own(index) - model.weights[index]);
    if (order.ends_run) swap_with(model);
    if (order.is_last) compute_->rest(order);

    ReplicaState state = compute_->state();
    std::vector<StateTensor> further = residual_tensors(state, residuals);
    // A plain mean comes to the same from any outer weights.
    if (job_.outer.lr != 1 || job_.outer.momentum > 0 || job_.has_residuals())
      std::ranges::move(outer_tensors(state), std::back_inserter(further));
    if (!order.ends_run) put_in(state, model.weights);
    std::ranges::move(further, std::back_inserter(state.tensors));
    state.most_writers = 1;  // the optimizers' states differ, and must not be mixed
    state.first_writer = leader_at(order.step);
    return take_snapshot(state, groups_.value(),
                         order.is_last ? Afterwards::rests : Afterwards::trains_on);
  }

 private:
  struct Model {
    std::vector<at::Tensor> weights;  ///< by trained parameter
    at::Tensor buffers;               ///< as their bytes
  };

  worker::Rounds* rounds() override { return outer_.get(); }

  void advance_rounds(Step step) override {
    const auto lap = time(watch::Work::communication);
    CollectiveTrainer::advance_rounds(step);
  }

  void load(const init_train& order) override {
    if (order.origin != Origin::own) outer_.reset();
    CollectiveTrainer::load(order);
    if (!outer_) outer_ = std::make_unique<AveragedWeights>(job_, trained(), plan_);
  }

  void restore(const worker::CheckpointFiles& checkpoint) override {
    CollectiveTrainer::restore(checkpoint);
    outer_->reset();
    if (checkpoint.folder.empty()) return;
    const ReplicaState state = compute_->state();
    load_state({outer_tensors(state)}, checkpoint);
    if (!job_.has_residuals()) return;
    const auto residuals = trained().parts_of(flat_zeros(trained().layout.size, trained().options));
    load_state({residual_tensors(state, residuals)}, checkpoint);
    for (std::size_t index = 0; index < residuals.size(); ++index)
      own(index).add_(residuals[index]);
  }

  ReplicaState state_to_copy() override {
    ReplicaState state = compute_->state();
    for (StateTensor& tensor : outer_tensors(state)) {
      tensor.needs.clear();  // so that shards make theirs equal, as they do the weights
      state.tensors.push_back(std::move(tensor));
    }
    state.arrays.push_back(outer_->weights());
    if (outer_->momentum().defined()) state.arrays.push_back(outer_->momentum());
    return state;
  }

  void compute(const worker::Batch& batch, const Instructions& instructions) override {
    const auto first =
        std::ranges::find(instructions, Instruction::Kind::forward, &Instruction::kind);
    if (first != instructions.end()) compute_->buffers().follow(first->micro_batch);
    CollectiveTrainer::compute(batch, instructions);
  }

  const Trained& trained() const { return compute_->trained(); }
  at::Tensor own(std::size_t index) const { return trained().parameters[index]->value.detach(); }

  /// The replica whose buffers and optimizer are the run's. It must not be ahead of the job.
  int leader_at(Step step) const {
    return sync_order_.nearest_step <= step ? sync_order_.nearest_replica
                                            : sync_order_.source_replica;
  }

  /// All ranks call it.
  Model fetch_model(Step step) {
    compute_->buffers().adopt();
    Model model{outer_->mean(), compute_->buffers().committed_bytes().clone()};
    const Groups& groups = groups_.value();
    groups.hold(std::make_shared<at::Tensor>(model.buffers));
    broadcast_to_replicas(groups, {model.buffers}, leader_at(step));
    if (groups.has_replicas()) groups.confirm(groups.ring(0));
    return model;
  }

  void swap_with(Model& model) {
    const auto swap = [](const at::Tensor& one, const at::Tensor& other) {
      const at::Tensor aside = one.clone();
      one.copy_(other);
      other.copy_(aside);
    };
    for (std::size_t index = 0; index < trained().size(); ++index)
      swap(own(index), model.weights[index]);
    swap(compute_->buffers().committed_bytes(), model.buffers);
    compute_->buffers().restore();
  }

  /// In place of the replica's own, under all their names.
  void put_in(ReplicaState& state, const std::vector<at::Tensor>& weights) const {
    std::map<const void*, at::Tensor> by_memory;
    for (std::size_t index = 0; index < weights.size(); ++index)
      by_memory[own(index).data_ptr()] = weights[index];
    for (StateTensor& tensor : state.tensors) {
      if (tensor.is_trained && tensor.value.numel() > 0)
        tensor.value = by_memory.at(tensor.value.data_ptr());
    }
  }

  std::vector<StateTensor> outer_tensors(const ReplicaState& state) const {
    const auto named = [&](const char* slot, const at::Tensor& flat) {
      return beside_weights(state, trained(), trained().parts_of(flat),
                            concat(checkpoint::outer_prefix, slot, '/'));
    };
    std::vector<StateTensor> tensors = named("weights", outer_->weights());
    if (outer_->momentum().defined())
      std::ranges::move(named("momentum", outer_->momentum()), std::back_inserter(tensors));
    return tensors;
  }

  /// Of how far this replica's weights are from the run's model.
  std::vector<StateTensor> residual_tensors(const ReplicaState& state,
                                            const std::vector<at::Tensor>& values) const {
    std::vector<StateTensor> tensors = beside_weights(state, trained(), values, residual_prefix());
    for (StateTensor& tensor : tensors) tensor.is_of_one_replica = true;
    return tensors;
  }

  std::unique_ptr<AveragedWeights> outer_;
  weights_sync sync_order_;
};

}  // namespace

std::unique_ptr<worker::Trainer> make_averaging_trainer(const job::Job& job, Step last_step,
                                                        worker::ActivityBoard& activity,
                                                        Workload workload) {
  return std::make_unique<AveragingTrainer>(job, last_step, activity, std::move(workload));
}

}  // namespace troupe::training
