#pragma once

#include <vector>

#include "messages/protocol.hpp"
#include "runtime/plan/schedule.hpp"

namespace troupe::worker {

/// A stage actor's decisions: it follows the data cursor and turns the scheduler's grants into
/// instruction lists for its device.
class StagePlanner {
 public:
  explicit StagePlanner(const init_stage& arguments)
      : generation_(arguments.generation),
        pipeline_(plan::pipeline_of(arguments.plan)),
        rank_(arguments.plan.rank),
        stage_(arguments.plan.coordinate().stage),
        training_(plan::training_deal(arguments.plan, arguments.train_samples, arguments.batch)),
        evaluation_(plan::evaluation_deal(arguments.plan, arguments.test_samples)) {}

  Generation generation() const { return generation_; }
  int rank() const { return rank_; }

  void sync(const sampler_sync& message) {
    seed_ = message.seed;
    cursor_ = message.cursor;
  }

  void open(const next_epoch_start& message) {
    ensure(open_epoch_ == 0 && message.epoch == cursor_.epoch, "an epoch opens at its own cursor");
    open_epoch_ = message.epoch;
  }

  std::vector<run_steps> plan(const one_step_start& grant) {
    std::vector<run_steps> runs;
    for (Step step = grant.first; step <= grant.last; ++step) {
      ensure(cursor_.epoch == open_epoch_, "steps are granted within the open epoch");
      const std::int64_t samples = training_.batch_at(cursor_);
      if (runs.empty() || runs.back().samples != samples) {
        runs.push_back({generation_, step, step, seed_, cursor_, samples,
                        instructions_of(plan::training_schedule, training_, cursor_),
                        grant.recorded});
      }
      runs.back().last = step;
      cursor_ = training_.batch_after(cursor_);
    }
    return runs;
  }

  void close(const next_epoch_end& message) {
    ensure(cursor_ == Cursor{message.epoch + 1, 0}, "an epoch ends with every sample dealt");
    open_epoch_ = 0;
  }

  run_evaluation plan(const evaluation_start& message) const {
    return {generation_, message.step, instructions_of(plan::evaluation_schedule, evaluation_, {})};
  }

 private:
  /// With a partition, replicas take part in each other's passes. So all follow the schedule of the
  /// one with most micro-batches, and are idle where they have none.
  Instructions instructions_of(decltype(&plan::training_schedule) schedule, const plan::Deal& deal,
                               Cursor cursor) const {
    if (!deal.takes_turns) return schedule(pipeline_, stage_, deal.share_at(cursor));
    using enum Instruction::Kind;
    const std::int64_t count = plan::divide_up(deal.batch_at(cursor), deal.micro_batch);
    const plan::Span turns{0, plan::divide_up(count, deal.replicas)};
    Instructions list;
    for (Instruction one : schedule(pipeline_, stage_, turns)) {
      if (one.kind != flush)
        one.micro_batch = static_cast<int>(deal.number_at(one.micro_batch, turns));
      if (one.micro_batch >= count) {
        if (one.kind == backward_weights) continue;
        one.kind = one.kind == forward ? idle_forward : idle_backward;
      }
      list.push_back(one);
    }
    return list;
  }

  Generation generation_;
  plan::Pipeline pipeline_;
  int rank_;
  int stage_;
  plan::Deal training_;
  plan::Deal evaluation_;
  std::uint64_t seed_ = 0;
  Cursor cursor_;
  std::int64_t open_epoch_ = 0;
};

}  // namespace troupe::worker
