#include <optional>
#include <vector>

#include "actors/sim/stand_in_replica.hpp"

namespace troupe::sim {
namespace {

/// Its state counts its steps, so one that is repeated or left out shows. Each fragment of its
/// weights is one number, which is the same on all of its ranks, as a tied weight would be. So it
/// shows if ranks of two replicas are put together, or an exchange is merged by only some.
class StandInLoneReplica : public StandInReplica, private worker::Rounds {
 public:
  StandInLoneReplica(Shared& shared, Hardware& own, const job::Job& job, Step last_step,
                     worker::ActivityBoard& activity)
      : StandInReplica(shared, own, job, last_step, activity),
        Rounds(job),
        own_weights_(job.outer.fragments),
        outer_weights_(job.outer.fragments) {}

  void disconnect() override {
    StandInReplica::disconnect();
    pending_.reset();
  }

  worker::Evaluation evaluate(const run_evaluation& order) override {
    take_mean();
    return StandInReplica::evaluate(order);
  }

  std::unique_ptr<worker::Snapshot> snapshot(const checkpoint_start& order) override {
    take_mean();
    return at().replica == source_ ? StandInReplica::snapshot(order) : nullptr;
  }

 private:
  static std::uint64_t hash_of(const std::vector<std::uint64_t>& weights) {
    return plan::hash_of(join(weights));
  }

  void take_mean() {
    await();
    all_reduce(find(GroupUse::replicas), {});
  }

  Rounds* rounds() override { return this; }
  std::uint64_t checksum() const override { return state_ + hash_of(own_weights_); }

  void restore(const worker::CheckpointFiles& checkpoint) override {
    StandInReplica::restore(checkpoint);
    std::ranges::fill(own_weights_, 0);
    std::ranges::fill(outer_weights_, 0);
  }

  void transfer(const worker::Transfer& transfer) override {
    source_ = transfer.source_replica;
    StandInReplica::transfer(transfer);
    for (std::size_t part = 0; transfer.holders < plan_.mesh.replicas && part < own_weights_.size();
         ++part) {
      const Port::Sums own(own_weights_[part], outer_weights_[part]);
      const Port::Sums copy =
          all_reduce(find(GroupUse::replicas), at().replica == source_ ? own : Port::Sums());
      if (transfer.origin == Origin::peer)
        std::tie(own_weights_[part], outer_weights_[part]) = copy;
    }
  }

  void agree() override {
    if (state_ != initial_state + step_ - 1)
      shared_.violations.push_back(concat("a replica took step ", step_, " out of turn"));
  }

  void update(const worker::Update& update) override {
    StandInReplica::update(update);
    for (std::uint64_t& weights : own_weights_) weights += gradient_;
  }

  void send(std::int64_t fragment) override {
    fragment_ = fragment;
    replicas_ = plan_.mesh.replicas;
    sent_ = own_weights_[fragment];
    sum_ = sent_ - outer_weights_[fragment];
    if (const GroupPlan* ring = find(GroupUse::replicas))
      pending_ = own_.port.start_all_reduce(ring->comm_id, plan_.mesh.replicas, {sum_, 0});
  }

  bool has_sum() override { return !pending_ || pending_->is_complete(); }

  void await_sum() override {
    if (pending_) sum_ = own_.port.await(*std::exchange(pending_, std::nullopt)).first;
  }

  void enter_vote() override {
    if (shared_.bug == Bug::early_merge) return;
    pending_ = own_.port.start_all_reduce(connection_.groups.front().comm_id, plan_.mesh.size(),
                                          {hash_of(outer_weights_) + sum_, 0});
  }

  void await_vote() override {
    if (!pending_) return;
    const std::uint64_t all = own_.port.await(*std::exchange(pending_, std::nullopt)).first;
    if (all != (hash_of(outer_weights_) + sum_) * plan_.mesh.size())
      shared_.violations.push_back(concat("the outer weights differ at step ", step_));
  }

  void merge() override {
    outer_weights_[fragment_] += sum_ / replicas_;
    own_weights_[fragment_] += outer_weights_[fragment_] - sent_;
  }

  /// The fabric only adds, so this narrows the steps down to those above their mean.
  Step latest_of(Step own) override {
    for (std::uint64_t least = 0;;) {
      const auto step = static_cast<std::uint64_t>(own);
      const auto [sum, count] =
          all_reduce(find(GroupUse::job), step >= least ? Port::Sums(step, 1) : Port::Sums());
      if (sum == least * count) return static_cast<Step>(least);
      least = (sum + count - 1) / count;
    }
  }

  std::vector<std::uint64_t> own_weights_;
  std::vector<std::uint64_t> outer_weights_;
  int source_ = 0;
  // Of the open exchange.
  std::int64_t fragment_ = 0;
  int replicas_ = 1;
  std::uint64_t sent_ = 0;
  std::uint64_t sum_ = 0;
  std::optional<Port::Pending> pending_;
};

}  // namespace

std::unique_ptr<worker::Trainer> make_stand_in_lone_replica(Shared& shared, Hardware& own,
                                                            const job::Job& job, Step last_step,
                                                            worker::ActivityBoard& activity) {
  return std::make_unique<StandInLoneReplica>(shared, own, job, last_step, activity);
}

}  // namespace troupe::sim
