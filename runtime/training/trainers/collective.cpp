#include "runtime/training/trainers/collective.hpp"

#include "runtime/data/staging.hpp"
#include "runtime/training/compute/model_compute.hpp"
#include "runtime/training/device_setup.hpp"
#include "runtime/training/state/snapshots.hpp"
#include "runtime/training/sync/averaged_weights.hpp"
#include "runtime/training/sync/reproducible_sum.hpp"
#include "runtime/training/trainers/make.hpp"

namespace troupe::training {
namespace {

std::unique_ptr<Sync> make_sync(const job::Job& job, Compute& compute, device::Device& device) {
  const Trained& trained = compute.trained();
  if (compute.partition())
    return std::make_unique<ScatteredGradients>(job, trained, device, *compute.partition());
  const job::Train& train = job.train;
  if (train.average == job::Average::weights)
    return std::make_unique<AveragedWeights>(job, trained, device);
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
  if (!sync_->steps_alone()) return compute_->evaluate(order.instructions);
  // Such replicas evaluate what they would merge into, and then go on from where they were.
  const at::Tensor& values = compute_->trained().values;
  const at::Tensor own_values = values.clone();
  merge();
  worker::Evaluation evaluation = compute_->evaluate(order.instructions);
  values.copy_(own_values);
  return evaluation;
}

std::unique_ptr<worker::Snapshot> CollectiveTrainer::snapshot(const checkpoint_start& order) {
  if (order.is_last) compute_->rest(order);
  if (sync_->steps_alone()) merge();
  return take_snapshot(state(), *groups_,
                       order.is_last ? Afterwards::rests : Afterwards::trains_on);
}

void CollectiveTrainer::load(const init_train& order) {
  const bool changes_device = order.plan.gpu != plan_.gpu;
  plan_ = order.plan;
  adopt_plan(job_, plan_);
  if (sync_ && !changes_device && compute_->suits(order)) return;
  sync_.reset();
  compute_.reset();

  if (changes_device) device_.reset();
  if (!device_) device_ = open_device(job_, plan_);

  compute_ = workload_.make_compute(data::torch_device(*device_), plan_);
  sync_ = make_sync(job_, *compute_, *device_);
}

void CollectiveTrainer::restore(const worker::CheckpointFiles& checkpoint) {
  compute_->reset(/*with_weights=*/checkpoint.folder.empty());
  if (!checkpoint.folder.empty()) load_state(state(), checkpoint);
}

void CollectiveTrainer::transfer(const worker::Transfer& transfer) {
  if (transfer.holders > 1) sync_->merge(transfer.holders, transfer.origin != Origin::peer);
  transfer_state(state(), *groups_, transfer);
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
    if (probe && probe->is_timing() && groups_->has_replicas() && plan_.mesh.stages == 1 &&
        plan_.gpu < 0) {
      const auto lap = time(watch::Work::waiting);
      groups_->job().barrier().order_before_compute();
    }
    const auto lap = time(watch::Work::communication);
    sync_->agree();
    compute_->buffers().share(*groups_);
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
  // Another replica's vote has the norm of other gradients, so this one's own are left out.
  const bool has_norm = update.is_from_own_vote || !sync_->steps_alone();
  compute_->update(has_norm ? update : worker::Update{.gradient_divisor = 0}, *sync_);
}

void CollectiveTrainer::end_step(StepReport& report) {
  report.losses = compute_->end_step();
  if (sync_->merges_after(report.step, last_step_)) {
    groups_->connection().activity->show(Activity::Kind::averaging);
    merge();
  }
  report.idle_share = idle_->share();
}

void CollectiveTrainer::merge() {
  const auto lap = time(watch::Work::communication);
  idle_->during([this] { sync_->merge(plan_.mesh.replicas, /*is_holder=*/true); });
}

ReplicaState CollectiveTrainer::state() const {
  ReplicaState state = compute_->state();
  // Replicas that step alone each have their own optimizer state, which must not be mixed.
  if (sync_->steps_alone()) state.most_writers = 1;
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
