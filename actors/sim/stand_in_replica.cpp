#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "actors/sim/stand_in.hpp"
#include "messages/text.hpp"
#include "runtime/plan/parity_groups.hpp"
#include "runtime/worker/loop_turns.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::sim {
namespace {

using Kind = Instruction::Kind;

class StandInReplica : public StandIn<worker::SynchronousTrainer> {
 public:
  using StandIn::StandIn;

  void sync(const weights_sync& order) override {
    if (shared_.bug != Bug::half_copy) return StandIn::sync(order);
    StandIn::sync({.holders = plan_.mesh.replicas});  // so it counts as whole before the copy
    transfer({order.source_replica, order.holders, origin_});
  }

  worker::Evaluation evaluate(const run_evaluation& order) override {
    for (const Instruction& instruction : order.instructions) run_instruction(instruction);
    return evaluation_of(state_);
  }

  std::unique_ptr<worker::Snapshot> snapshot(const checkpoint_start& /*order*/) override {
    return std::make_unique<StandInSnapshot>(shared_, own_, state_, plan_.rank);
  }

 protected:
  void load(const init_train& order) override {
    const Coordinate before = std::exchange(plan_, order.plan).coordinate();
    if (at().stage != before.stage || at().shard != before.shard) state_ = poison;
    origin_ = order.origin;
    has_defined_.clear();
    take_time();
  }

  void compute(const worker::Batch& batch, const Instructions& instructions) override {
    begin_step(step_ = batch.step);
    const plan::Deal deal =
        plan::training_deal(plan_, shared_.facts.train_samples, job_.train.batch);
    gradient_ = count_ = 0;
    for (const Instruction& instruction : instructions) {
      run_instruction(instruction);
      const bool ends =
          instruction.kind == Kind::backward || instruction.kind == Kind::backward_weights;
      if (!ends || instruction.chunk != at().stage) continue;
      const plan::Slice slice = deal.slice_of(batch.cursor, instruction.micro_batch);
      gradient_ += shared_.gradient_of(slice, flavour());
      if (reports_totals()) count_ += slice.count;
    }
  }

  void update(const worker::Update& /*update*/) override {
    state_ = shared_.stepped(state_, gradient_);
  }

  Coordinate at() const { return plan_.coordinate(); }

  std::uint64_t state_ = poison;
  std::uint64_t gradient_ = 0;

 private:
  std::uint32_t flavour() const {
    return plan::hash_of(connection_.groups.front().comm_id) % (1U << 24);
  }
  bool holds_state() const override { return true; }
  void end_step(StepReport& /*report*/) override {}

  void restore(const worker::CheckpointFiles& checkpoint) override {
    state_ = poison;
    take_time(3);
    state_ = stored_state(checkpoint.folder);
  }

  void transfer(const worker::Transfer& transfer) override {
    if (transfer.holders == plan_.mesh.replicas) return;
    const bool receives = transfer.origin == Origin::peer;
    const std::uint64_t offered = at().replica == transfer.source_replica ? state_ : 0;
    if (receives) state_ = poison;
    take_time(5);
    const std::uint64_t copy = all_reduce(find(GroupUse::replicas), {offered, 0}).first;
    if (receives) state_ = copy;
  }

  void sum_gradients() {
    gradient_ = all_reduce(find(GroupUse::replicas), {std::exchange(gradient_, poison), 0}).first;
  }

  void agree() override {
    if (shared_.bug != Bug::early_vote) sum_gradients();
  }

  Vote vote() override {
    const auto [sum, states] = all_reduce(find(GroupUse::job), {count_, state_});
    if (states != state_ * plan_.mesh.size()) {
      shared_.violations.push_back(concat("the workers' states differ before step ", step_));
    }
    if (shared_.bug == Bug::early_vote) sum_gradients();
    const auto count = static_cast<std::int64_t>(sum);
    return {
        .loss = static_cast<double>(count) * flavour(), .count = count, .gradient_count = count};
  }

  void run_instruction(const Instruction& instruction) {
    const int chunk = instruction.chunk;
    if (instruction.kind >= Kind::flush) return;
    if (instruction.kind == Kind::backward_weights) return take_time();
    const bool forward = instruction.kind == Kind::forward;
    const GroupPlan* source = find(GroupUse::link, forward ? chunk - 1 : chunk);
    const GroupPlan* sink = find(GroupUse::link, forward ? chunk : chunk - 1);
    const int receiver = forward ? 1 : 0;  // its rank in a link's group
    if (source) {
      connection_.activity->during(Activity::Kind::receiving, source->stages[1 - receiver],
                                   [&] { receive(*source, receiver, instruction.micro_batch); });
    }
    take_time();
    if (sink) send(*sink, receiver, instruction.micro_batch);
  }

  void send(const GroupPlan& link, int receiver, int micro_batch) {
    if (has_defined_.insert(link.index).second) {
      connection_.define_shapes(
          receiver == 1 ? worker::ShapeUse::outputs : worker::ShapeUse::gradients,
          {plan::ranks_in(link, plan_)[receiver], link.index});
    }
    own_.port.send(link.comm_id, receiver, micro_batch);
  }

  void receive(const GroupPlan& link, int receiver, int micro_batch) {
    if (own_.port.receive(link.comm_id, receiver) != static_cast<std::uint64_t>(micro_batch)) {
      shared_.violations.emplace_back("transfers arrived out of order");
    }
    for (int passes = 1; !connection_.shapes->await(link.index, 0, {}, {});
         passes += passes / 2 + 1) {
      own_.port.throw_if_stopped();
      take_time(passes = std::min(passes, 1000));
    }
  }

  Origin origin_ = Origin::peer;
  std::set<std::int64_t> has_defined_;
  Step step_ = 0;
  std::uint64_t count_ = 0;
};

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
    if (shared_.bug != Bug::stale_parity || update.is_from_own_vote) held().parity = next_parity_;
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
  if (job.cluster.has_ranges())
    return std::make_unique<StandInPartition>(shared, own, job, last_step, activity);
  if (job.data.kind == "loop")
    return std::make_unique<StandInLoop>(shared, own, job, last_step, activity);
  return std::make_unique<StandInReplica>(shared, own, job, last_step, activity);
}

}  // namespace troupe::sim
