#pragma once

#include <set>
#include <utility>

#include "actors/sim/stand_in.hpp"
#include "messages/text.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::sim {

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
  /// Of all that the ranks of a vote must hold alike.
  virtual std::uint64_t checksum() const { return state_; }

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
    const GroupPlan* voters = find(plan_.steps_alone ? GroupUse::voters : GroupUse::job);
    const auto [sum, states] = all_reduce(voters, {count_, checksum()});
    if (voters && states != checksum() * plan::size_of(*voters, plan_.mesh)) {
      shared_.violations.push_back(concat("the workers' states differ before step ", step_));
    }
    if (shared_.bug == Bug::early_vote) sum_gradients();
    const auto count = static_cast<std::int64_t>(sum);
    return {.loss = static_cast<double>(count) * flavour(), .count = count};
  }

  std::uint64_t state_ = poison;
  std::uint64_t gradient_ = 0;
  Step step_ = 0;
  std::uint64_t count_ = 0;

 private:
  using Kind = Instruction::Kind;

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
};

}  // namespace troupe::sim
