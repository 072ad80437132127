#include "actors/sim/stand_in_replica.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "runtime/plan/parity_groups.hpp"
#include "runtime/worker/loop_turns.hpp"

namespace troupe::sim {
namespace {

/// Every range of a stand-in state has the same value, and they are put together as their mean. So
/// one of another step shows. A rank's parity is the sum of the rest of its group.
class StandInPartition : public StandInReplica {
 public:
  using StandInReplica::StandInReplica;

 private:
  struct Held {
    int rank = 0;
    std::uint64_t range = poison;
    std::uint64_t parity = poison;
  };

  void load(const init_train& order) override {
    own_.commit_phase = 0;
    StandInReplica::load(order);
    redeal_ = order.redeal;
    generation_ = order.generation;
    std::erase_if(parts_, [&](const auto& entry) {
      return order.origin != Origin::own || entry.first != redeal_.from.generation;
    });
  }

  void transfer(const worker::Transfer& transfer) override {
    if (transfer.origin != Origin::checkpoint) {
      state_ = poison;
      take_time(5);
      const GroupPlan* job = find(GroupUse::job);
      auto [sum, count] =
          all_reduce(job, parts_.empty() ? Port::Sums() : Port::Sums(held().range, 1));
      for (const int lost : redeal_.lost) sum += rebuild(lost);
      state_ = sum / (count + redeal_.lost.size());
    }
    const std::uint64_t parity = parity_of(state_);
    parts_[generation_] = {plan_.rank, state_, parity};
  }

  std::uint64_t rebuild(int lost) {
    const Part& from = redeal_.from;
    const std::vector<int> group =
        plan::parity_group_of(lost, from.mesh, from.partition.parity_groups);
    const bool helps = !parts_.empty() && std::ranges::count(group, held().rank) > 0;
    const std::uint64_t term = helps ? held().parity - (group.size() - 2) * held().range : 0;
    return all_reduce(find(GroupUse::job), {term, 0}).first / (group.size() - 1);
  }

  std::uint64_t parity_of(std::uint64_t range) {
    const GroupPlan* group = find(GroupUse::parity, plan_.partition.parity_groups);
    return group ? all_reduce(group, {range, 0}).first - range : poison;
  }

  void prepare_parity(const worker::Update& /*update*/) override {
    own_.commit_phase = 1;
    std::uint64_t& next = shared_.bug == Bug::parity_in_place ? held().parity : next_parity_;
    next = poison;
    take_time();
    next_parity_ = next = parity_of(shared_.stepped(state_, gradient_));
  }

  void vote_again() override {
    own_.commit_phase = 2;
    all_reduce(find(GroupUse::job), {});
  }

  void update(const worker::Update& update) override {
    state_ = held().range;
    take_time();
    StandInReplica::update(update);
    held().range = state_;
    const bool rolls_forward = own_.commit_phase == 0;
    if (shared_.bug != Bug::stale_parity || !rolls_forward) held().parity = next_parity_;
    own_.commit_phase = 0;
  }

  void drop_earlier_part() override { parts_.erase(parts_.begin(), parts_.find(generation_)); }
  Held& held() { return parts_.begin()->second; }

  Redeal redeal_;
  Generation generation_ = 0;
  std::map<Generation, Held> parts_;
  std::uint64_t next_parity_ = poison;
};

/// The same steps, taken by a function that talks to the other workers, and whose state ends with
/// it.
class StandInLoop : public StandInReplica {
 public:
  using StandInReplica::StandInReplica;

  std::unique_ptr<worker::Snapshot> snapshot(const checkpoint_start& order) override {
    if (order.ends_run && !turns_->has_ended()) turns_->give(Turn::finish);
    return StandInReplica::snapshot(order);
  }

 private:
  using Turn = worker::LoopTurns::Turn;

  void loop() {
    while (turns_->next_pass()) {
      try {
        all_reduce(find(GroupUse::job), {});
        pass_();
      } catch (const PeerError&) {
        interruption_ = std::current_exception();
      }
      if (!interruption_ && turns_->end_pass()) StandInReplica::update({});
    }
  }

  void load(const init_train& order) override {
    StandInReplica::load(order);
    if (order.origin != Origin::own) turns_.emplace([this] { loop(); }).give(Turn::set_up);
  }

  bool holds_state() const override {
    return turns_ && (turns_->turn() == Turn::finish || !turns_->has_ended());
  }

  void compute(const worker::Batch& batch, const Instructions& instructions) override {
    pass_ = [&] { StandInReplica::compute(batch, instructions); };
    turns_->give(Turn::compute);
    if (interruption_) std::rethrow_exception(std::exchange(interruption_, nullptr));
  }

  void update(const worker::Update& /*update*/) override { turns_->give(Turn::update); }

  std::function<void()> pass_;
  std::exception_ptr interruption_;
  std::optional<worker::LoopTurns> turns_;
};

}  // namespace

std::unique_ptr<worker::Trainer> make_stand_in_replica(Shared& shared, Hardware& own,
                                                       const job::Job& job, Step last_step,
                                                       worker::ActivityBoard& activity) {
  if (job.train.steps_alone())
    return make_stand_in_lone_replica(shared, own, job, last_step, activity);
  if (job.cluster.has_ranges())
    return std::make_unique<StandInPartition>(shared, own, job, last_step, activity);
  if (job.data.kind == "loop")
    return std::make_unique<StandInLoop>(shared, own, job, last_step, activity);
  return std::make_unique<StandInReplica>(shared, own, job, last_step, activity);
}

}  // namespace troupe::sim
