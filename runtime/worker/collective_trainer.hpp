#pragma once

#include "runtime/worker/step_runner.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::worker {

/// The trainer `collective`: an engine, taken through its steps by a `StepRunner`.
class CollectiveTrainer : public Trainer {
 public:
  /// `engine` and `activity` must outlive it.
  CollectiveTrainer(Engine& engine, const job::Job& job, Step last_step, ActivityBoard& activity,
                    std::function<double()> clock)
      : engine_(engine), job_(job), runner_(engine, job, last_step, activity, std::move(clock)) {}

  std::vector<std::string> prepare() override { return engine_.prepare(job_); }
  void disconnect() override { engine_.disconnect(); }

  void freeze(state_report& report) override {
    runner_.freeze(report.generation);
    report.holding = runner_.holding();
    report.steps.assign(runner_.unrecorded().begin(), runner_.unrecorded().end());
  }

  void enter(const init_train& order, const std::stop_token& stop) override {
    stop_ = stop;
    runner_.enter(order);
  }

  std::string create_comm_id() override { return engine_.create_comm_id(); }
  void connect(const Connection& connection) override { engine_.connect(connection); }
  void sync(const weights_sync& order) override { runner_.sync(order); }

  void run(const run_steps& order, const StepListener& listener) override {
    runner_.forget_up_to(order.recorded);
    Batch batch{order.first, order.seed, order.cursor};
    for (; batch.step <= order.last && !stop_.stop_requested(); ++batch.step) {
      listener.on_step(runner_.run(batch, order.instructions));
      batch.cursor.offset += order.samples;
    }
  }

  Evaluation evaluate(const run_evaluation& order) override {
    return engine_.evaluate(order.instructions);
  }

  std::unique_ptr<Snapshot> snapshot(const checkpoint_start& order) override {
    return engine_.snapshot(order.is_last ? Afterwards::rests : Afterwards::trains_on);
  }

 private:
  Engine& engine_;
  const job::Job job_;
  StepRunner runner_;
  std::stop_token stop_;
};

}  // namespace troupe::worker
