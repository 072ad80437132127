#include "runtime/training/trainers/collective.hpp"

#include "runtime/data/staging.hpp"
#include "runtime/training/compute/model_compute.hpp"
#include "runtime/training/device_setup.hpp"
#include "runtime/training/state/snapshots.hpp"
#include "runtime/training/sync/reproducible_sum.hpp"
#include "runtime/training/sync/rounded_gradients.hpp"
#include "runtime/training/trainers/make.hpp"

namespace troupe::training {
namespace {

std::unique_ptr<Sync> make_sync(const job::Job& job, Compute& compute, device::Device& device) {
  const Trained& trained = compute.trained();
  if (compute.partition())
    return std::make_unique<ScatteredGradients>(job, trained, device, *compute.partition());
  const job::Train& train = job.train;
  if (train.wire != job::Wire::float32)
    return std::make_unique<RoundedGradients>(job, trained, device);
  if (train.reproducible) return std::make_unique<ReproducibleSum>(job, trained, device);
  return std::make_unique<SummedGradients>(job, trained, device);
}

}  // namespace

void CollectiveTrainer::connect(const worker::Connection& connection) {
  groups_.emplace(*device_, job_.cluster, plan_, connection);
  idle_.emplace(*device_);
  threads_.emplace(job_, plan_);
  voter_.emplace(*device_, sync_->join(*groups_));
  exchange_ = make_exchange();
  compute_->join({*groups_, *sync_, *voter_, *idle_, exchange_.get()});
}

void CollectiveTrainer::disconnect() {
  if (!groups_) return;
  leave();
  const std::chrono::duration<double> timeout(job_.cluster.timeout);
  device_->synchronize(comm::Clock::now() + std::chrono::ceil<comm::Clock::duration>(timeout), {});
}

worker::Evaluation CollectiveTrainer::evaluate(const run_evaluation& order) {
  return idle_->between_steps([&] { return compute_->evaluate(order.instructions); });
}

std::unique_ptr<worker::Snapshot> CollectiveTrainer::snapshot(const checkpoint_start& order) {
  if (order.is_last) compute_->rest(order);
  return take_snapshot(stored_state(), *groups_,
                       order.is_last ? Afterwards::rests : Afterwards::trains_on);
}

void CollectiveTrainer::load(const init_train& order) {
  const bool changes_device = order.plan.gpu != plan_.gpu;
  plan_ = order.plan;
  adopt_plan(job_, plan_);
  if (sync_ && !changes_device && compute_->suits(order)) {
    if (order.origin != Origin::own && sync_->residual().defined()) sync_->residual().zero_();
    return;
  }
  sync_.reset();
  compute_.reset();

  if (changes_device) device_.reset();
  if (!device_) device_ = open_device(job_, plan_);

  compute_ = workload_.make_compute(data::torch_device(*device_), plan_);
  sync_ = make_sync(job_, *compute_, *device_);
}

void CollectiveTrainer::restore(const worker::CheckpointFiles& checkpoint) {
  compute_->reset(/*with_weights=*/checkpoint.folder.empty());
  if (!checkpoint.folder.empty()) load_state(stored_state(), checkpoint);
}

void CollectiveTrainer::transfer(const worker::Transfer& transfer) {
  transfer_state(state_to_copy(), *groups_, transfer);
  compute_->adopt_state();
}

void CollectiveTrainer::compute(const worker::Batch& batch, const Instructions& instructions) {
  threads_->adjust();
  idle_->restart();
  voter_->begin_step();
  compute_->compute(batch, instructions);
}

void CollectiveTrainer::agree() {
  idle_->during([this] {
    // Within an all-reduce, the wait for a slower replica would pass for communication. GPUs must
    // launch all groups' operations in one order, which this could not keep.
    const watch::Probe* probe = compute_->probe();
    if (probe && probe->is_timing() && groups_->has_replicas() && !plan_.steps_alone &&
        plan_.mesh.stages == 1 && plan_.gpu < 0) {
      const auto lap = time(watch::Work::waiting);
      groups_->job().barrier().order_before_compute();
    }
    const auto lap = time(watch::Work::communication);
    sync_->agree();
    if (!plan_.steps_alone) compute_->buffers().share(*groups_);
  });
  compute_->see_gradients();
}

Vote CollectiveTrainer::vote() {
  const auto measure = [this](bool is_exact) {
    const auto lap = time(watch::Work::optimize);
    sync_->measure(voter_->squares(), is_exact);
  };
  measure(/*is_exact=*/false);
  Vote vote = [&] {
    const auto lap = time(watch::Work::waiting);
    return voter_->cast(*groups_, *idle_, {}, [&] { measure(/*is_exact=*/true); });
  }();
  vote.gradient_norm *= compute_->gradient_unit();
  compute_->see_vote(vote);
  return vote;
}

void CollectiveTrainer::update(const worker::Update& update) {
  const auto lap = time(watch::Work::optimize);
  sync_->commit();
  compute_->update(update, *sync_);
}

void CollectiveTrainer::end_step(StepReport& report) {
  report.losses = compute_->end_step();
  report.idle_share = idle_->share();
  report.seconds = idle_->end_step();
}

std::string CollectiveTrainer::residual_prefix() const {
  return concat(checkpoint::residual_prefix, plan_.coordinate().replica, "_of_",
                plan_.mesh.replicas, '/');
}

ReplicaState CollectiveTrainer::stored_state() const {
  ReplicaState state = compute_->state();
  if (!sync_->residual().defined()) return state;
  // Each stage that uses a tied weight has gradients of its own for it.
  const Trained& trained = compute_->trained();
  const std::string prefix = concat(residual_prefix(), "stage_", plan_.coordinate().stage, '/');
  for (StateTensor& own :
       beside_weights(state, trained, trained.parts_of(sync_->residual()), prefix)) {
    own.is_saved_here = own.is_of_one_replica = true;
    state.tensors.push_back(std::move(own));
  }
  return state;
}

void CollectiveTrainer::leave() {
  if (!groups_) return;
  groups_->close();  // first, as their operations use the memory of the others
  compute_->leave();
  exchange_.reset();
  sync_->leave();
  voter_.reset();
  idle_.reset();
  groups_.reset();
}

std::unique_ptr<worker::Trainer> make_collective_trainer(const job::Job& job, Step last_step,
                                                         worker::ActivityBoard& activity,
                                                         Workload workload) {
  if (job.train.steps_alone())
    return make_averaging_trainer(job, last_step, activity, std::move(workload));
  if (job.cluster.has_ranges())
    return make_partitioned_trainer(job, last_step, activity, std::move(workload));
  return std::make_unique<CollectiveTrainer>(job, last_step, activity, std::move(workload));
}

std::unique_ptr<worker::Trainer> make_trainer(const job::Job& job, Step last_step,
                                              const Process& process) {
  if (job.train.uses_tables()) return make_table_trainer(job, process);
  return make_collective_trainer(job, last_step, process.activity,
                                 open_model(job, process.exchange));
}

}  // namespace troupe::training
