#include <optional>

#include "runtime/training/collectives.hpp"
#include "runtime/training/membership.hpp"
#include "runtime/training/sampling.hpp"
#include "runtime/training/state/flat.hpp"
#include "runtime/training/state/snapshots.hpp"
#include "runtime/worker/engine.hpp"

namespace troupe::training {
namespace {

class TorchEngine : public worker::Engine {
 public:
  explicit TorchEngine(std::shared_ptr<cluster::BatchExchange> exchange)
      : exchange_(std::move(exchange)) {}

  std::vector<std::string> prepare(const job::Job& job) override {
    close_device();
    materials_.emplace(job, exchange_);
    return describe_data(job::fingerprints_of(job), materials_->sources);
  }

  void load(const WorkerPlan& plan) override {
    if (plan.gpu != plan_.gpu) close_device();
    plan_ = plan;
    adopt_plan(materials_->job.train, plan);
    if (!device_) device_ = open_device(materials_->job, plan);
    if (own_ && own_->suits(plan)) return;
    snapshots_.emplace(device_);
    own_.emplace(*materials_, *device_, plan);
  }

  void restore(const std::filesystem::path& checkpoint) override {
    own_->optimizer.reset();
    if (checkpoint.empty()) return own_->take_initial_weights();
    restore_checkpoint(*own_, checkpoint);
  }

  std::string create_comm_id() override { return device_->backend().create_id(); }

  void connect(const worker::Connection& connection) override {
    snapshots_->choose_share(*own_, plan_);
    member_.emplace(*own_, plan_, connection);
  }

  void disconnect() override {
    if (!member_) return;
    member_.reset();
    own_->weights.restore_buffers();  // a forward pass may have been cut short
    const std::chrono::duration<double> timeout(own_->job.cluster.timeout);
    device_->synchronize(comm::Clock::now() + std::chrono::ceil<comm::Clock::duration>(timeout),
                         {});
  }

  void sync_weights(const worker::Transfer& transfer) override {
    const bool is_holder = transfer.origin != Origin::peer;
    if (transfer.origin == Origin::checkpoint) broadcast_to_shards(groups(), own_->network.state());
    if (steps_alone() && transfer.holders > 1) average_among(transfer.holders, is_holder);
    if (transfer.holders < plan_.mesh.replicas) {
      const bool overhears = is_holder && plan_.coordinate().replica != transfer.source_replica;
      for (const auto& arrays : {own_->weights.arrays(), own_->optimizer.arrays()}) {
        (overhears ? overhear_broadcast : broadcast_to_replicas)(groups(), arrays,
                                                                 transfer.source_replica);
      }
    }
    groups().confirm(groups().job());
    own_->optimizer.reread_state();
    own_->weights.adopt_buffers();
  }

  void compute_gradients(const worker::Batch& batch, const Instructions& instructions) override {
    member_->compute_gradients(batch, instructions);
  }

  void finish_reductions() override { member_->finish_reductions(); }
  Vote vote() override { return member_->vote(); }

  void apply(const worker::Update& update) override {
    if (own_->job.train.infer) return;
    {
      const watch::Probe::Lap lap(member_ ? &member_->probe() : nullptr, {watch::Work::optimize});
      // A replica that steps alone may have had nothing of a short batch.
      if (update.gradient_divisor > 0) own_->optimizer.step(update, own_->reducer->used());
      own_->weights.commit_buffers();
    }
    if (member_) member_->end_step();
  }

  void average_weights() override {
    const auto lap = member_->probe().time(watch::Work::communication);
    member_->idle().during([this] { average_among(plan_.mesh.replicas, /*is_holder=*/true); });
  }

  double idle_share() const override { return member_->idle_share(); }
  std::vector<Total> losses() const override { return member_->losses(); }

  worker::Evaluation evaluate(const Instructions& instructions) override {
    const worker::Evaluation evaluation =
        steps_alone() ? evaluate_mean(instructions) : member_->evaluate(instructions);
    return plan_.coordinate().shard == 0 ? evaluation : worker::Evaluation{};
  }

  std::unique_ptr<worker::Snapshot> snapshot(worker::Afterwards afterwards) override {
    if (afterwards == worker::Afterwards::rests) member_->watcher().finish();
    if (steps_alone()) average_weights();
    return snapshots_->take(groups(), afterwards);
  }

 private:
  const Groups& groups() const { return member_->groups(); }
  bool steps_alone() const { return own_->job.train.average == job::Average::weights; }

  void close_device() {
    own_.reset();
    snapshots_.reset();
    device_.reset();
  }

  /// The sum is taken where the gradients were, so that a failure leaves the weights as they are.
  void average_among(int holders, bool is_holder) {
    if (!groups().has_replicas()) return;
    const at::Tensor& values = own_->weights.trained_values();
    const at::Tensor sum = part_of(own_->reducer->gradients(), {0, values.numel()});
    is_holder ? sum.copy_(values) : sum.zero_();
    sum_over_replicas(groups(), sum);
    groups().confirm(groups().ring(0));
    values.copy_(sum.div_(holders));
  }

  /// Replicas that step alone evaluate their mean, and then go on from where they were.
  worker::Evaluation evaluate_mean(const Instructions& instructions) {
    const at::Tensor& values = own_->weights.trained_values();
    const at::Tensor own_values = values.clone();
    average_weights();
    worker::Evaluation evaluation = member_->evaluate(instructions);
    values.copy_(own_values);
    return evaluation;
  }

  // Each ends before those above it, which it may refer to.
  std::shared_ptr<cluster::BatchExchange> exchange_;
  std::optional<Materials> materials_;
  std::shared_ptr<device::Device> device_;
  WorkerPlan plan_;
  std::optional<Replica> own_;
  std::optional<Snapshots> snapshots_;
  std::optional<Membership> member_;
};

}  // namespace

std::unique_ptr<worker::Engine> make_engine(std::shared_ptr<cluster::BatchExchange> exchange) {
  return std::make_unique<TorchEngine>(std::move(exchange));
}

}  // namespace troupe::training
