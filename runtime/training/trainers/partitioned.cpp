// The trainer `collective` with a partition or parity. docs/partition.md has the design.

#include <memory>

#include "runtime/training/collectives.hpp"
#include "runtime/training/trainers/collective.hpp"

namespace troupe::training {
namespace {

class PartitionedTrainer : public CollectiveTrainer {
 public:
  using CollectiveTrainer::CollectiveTrainer;

 private:
  PartitionedState& partition() const { return *compute_->partition(); }
  ScatteredGradients& gradients() const { return dynamic_cast<ScatteredGradients&>(*sync_); }

  std::shared_ptr<Exchange> make_exchange() override {
    return std::make_shared<Exchange>(*groups_, partition(), gradients());
  }

  void load(const init_train& order) override {
    CollectiveTrainer::load(order);
    redeal_ = order.redeal;
    partition().enter(order);
  }

  void transfer(const worker::Transfer& transfer) override {
    partition().deal(*groups_, transfer.source_replica);
    share_weights();
    if (transfer.origin == Origin::own) compute_->see_new_weights();
    const int replicas = plan_.mesh.replicas;
    transfer_state(compute_->state(), *groups_,
                   {transfer.source_replica, transfer.holders > 0 ? transfer.holders : replicas,
                    transfer.origin});
    if (redeal_.from.mesh.replicas == 1 && !redeal_.lost.empty())
      share_rest_with_lost_stages(transfer.holders == 0);
    compute_->adopt_state();
    partition().encode_parity(*groups_);
    groups_->confirm(groups_->job());
  }

  /// Parity has all of a stage but what every stage has alike, such as a script's schedulers.
  void share_rest_with_lost_stages(bool was_lost) {
    if (!compute_->state().save_rest) return;
    const bool is_holder = !was_lost && origin() == Origin::own;
    const auto source = largest_in(*groups_, groups_->job(), is_holder ? plan_.rank : 0);
    share_rest(compute_->state(), *groups_, static_cast<int>(source), was_lost);
  }

  void share_weights() {
    const auto lap = time(watch::Work::communication);
    idle_->during([this] { partition().gather_weights(*groups_); });
    if (groups_->has_replicas() && !plan_.partition.gathers) groups_->confirm(groups_->ring(0));
  }

  void agree() override {
    exchange_->end_step();
    CollectiveTrainer::agree();
  }

  void prepare_parity(const worker::Update& update) override {
    const auto lap = time(watch::Work::optimize);
    partition().prepare_parity(update, gradients().used_parameters(), *groups_);
  }

  void vote_again() override {
    const auto lap = time(watch::Work::waiting);
    idle_->during([this] { groups_->job().barrier().order_before_compute(); });
    groups_->synchronize();
  }

  void update(const worker::Update& update) override {
    if (job_.train.infer) return;
    const auto lap = time(watch::Work::optimize);
    partition().update(update, gradients().used_parameters());
    compute_->update(update, *sync_);
  }

  void end_step(StepReport& report) override {
    share_weights();
    compute_->see_new_weights();
    CollectiveTrainer::end_step(report);
  }

  void drop_earlier_part() override { partition().drop_earlier_part(); }

  Redeal redeal_;
};

}  // namespace

std::unique_ptr<worker::Trainer> make_partitioned_trainer(const job::Job& job, Step last_step,
                                                          worker::ActivityBoard& activity,
                                                          Workload workload) {
  return std::make_unique<PartitionedTrainer>(job, last_step, activity, std::move(workload));
}

}  // namespace troupe::training
