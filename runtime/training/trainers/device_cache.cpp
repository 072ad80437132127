// The trainer `device_cache`. The servers see no step: they lend a pass its rows, and get them
// back.

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/models/user_error.hpp"
#include "runtime/training/sync/vote.hpp"
#include "runtime/training/trainers/cached_table.hpp"
#include "runtime/training/trainers/local_optimizer.hpp"
#include "runtime/training/trainers/table_context.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::training {
namespace {

using watch::Work;

class DeviceCache : public Routine {
 public:
  explicit DeviceCache(const TableContext& context)
      : context_(context),
        client_(context.open_tables()),
        copy_(context, client_),
        optimizer_(context, copy_, client_),
        voter_(context.groups.device(),
               {.further = std::ssize(no_losses(context.job)) + std::ssize(copy_.held()) + 1}) {}

  void run(Step first, Step last) override {
    for (Step step = first; step <= last && !context_.stop.stop_requested(); ++step) {
      copy_.probe().begin_step(step);
      if (step > pass_end_) begin_pass(step);
      const StepReport report = models::in_step(step, [&] { return take(step); });
      if (step == pass_end_) end_pass();
      copy_.probe().end_step();
      context_.reports.add(report);
    }
  }

  void write_back(tables::Client& client) override {
    for (CachedTable& table : tables_) table.write_back(client);
    if (context_.plan.rank == 0) optimizer_.store(client);
  }

 private:
  comm::Group& workers() const { return context_.groups.job(); }

  std::optional<Batch> batch_of(Step step) {
    const auto lap = copy_.probe().time(Work::reading);
    std::optional<NamedTensors> samples =
        models::in_step(step, [&] { return context_.read(step); });
    if (!samples) return std::nullopt;
    return Batch(context_, std::move(*samples), workers().size());
  }

  /// It ends early for a copy or a shrink, which the servers do.
  void begin_pass(Step first) {
    const Step limit =
        std::min(first + context_.job.train.pass_steps - 1, context_.timeline.last_step);
    for (pass_end_ = first; pass_end_ < limit && !maintenance_after(context_, pass_end_);)
      ++pass_end_;
    std::vector demands(context_.materials.model.lookups.size(),
                        CachedTable::Demand(workers().size()));
    for (Step step = first; step <= pass_end_ && !demands.empty(); ++step) {
      context_.check_stop();
      const std::optional<Batch> batch = batch_of(step);
      for (std::size_t table = 0; batch && table < demands.size(); ++table)
        demands[table].add(batch->bags()[table]);
    }
    const auto lap = copy_.probe().time(Work::communication);
    for (const CachedTable::Demand& demand : demands)
      tables_.emplace_back(context_, tables_.size(), demand, client_);
  }

  void end_pass() {
    const auto lap = copy_.probe().time(Work::communication);
    write_back(client_);
    tables_.clear();
    workers().barrier().wait();
    if (const auto maintenance = maintenance_after(context_, pass_end_)) {
      client_.ask_all(*maintenance);
      optimizer_.load(client_);
    }
  }

  /// Until the vote has told the others, so that all give their rows back first.
  void hold_user_error(const std::function<void()>& work) {
    try {
      work();
    } catch (const models::UserError&) {
      user_error_ = std::current_exception();
    }
  }

  [[noreturn]] void end_with_user_error() {
    write_back(client_);
    workers().barrier().wait();
    if (user_error_) std::rethrow_exception(user_error_);
    throw PeerError("another worker's code has thrown");
  }

  StepReport take(Step step) {
    const Pass pass = pass_of(context_, step, context_.plan.rank);
    const c10::AutoGradMode grad_mode(pass.training);
    std::optional<Batch> batch;
    hold_user_error([&] { batch = batch_of(step); });
    std::vector<RowValues> rows;
    copy_.on_peers(Work::communication, [&] {
      for (CachedTable& table : tables_)
        rows.push_back(table.pull(batch ? &batch->bags()[rows.size()] : nullptr));
    });

    watch::Probe& probe = copy_.probe();
    RoundTrip trip{.losses = no_losses(context_.job)};
    std::vector<at::Tensor> pushed(tables_.size());
    hold_user_error([&] {
      if (!batch) return;
      copy_.begin_pass(pass, &batch->samples());
      const auto forward = probe.time(Work::forward);
      trip = copy_.train(batch->feed(rows), pass);
      probe.end_pass();
      const auto backward = probe.time(Work::backward);
      pushed = batch->pushed_rows(trip.input_gradients);
    });
    copy_.finish();
    // Within the all-reduce, the wait for a slower worker would pass for communication.
    if (probe.is_timing()) copy_.on_peers(Work::waiting, [&] { workers().barrier().wait(); });
    double row_norm = 0;
    copy_.on_peers(Work::communication, [&] {
      workers().all_reduce(comm::buffer_of(copy_.gradients()), comm::Reduction::sum).wait();
      for (std::size_t table = 0; table < tables_.size(); ++table)
        row_norm = std::hypot(row_norm, tables_[table].gather(pushed[table]));
    });
    probe.check_variables();

    const auto [vote, used] = cast(trip, row_norm);
    probe.see_result(vote.loss / static_cast<double>(vote.count), vote.count);
    const StepOutcome outcome = worker::judge(context_.job.train, vote, step);
    if (const auto update = update_for(context_, vote, step)) {
      const auto lap = probe.time(Work::optimize);
      optimizer_.step(vote, step, used);

      for (std::size_t table = 0; table < tables_.size(); ++table)
        tables_[table].apply(update->sparse[table]);
    }
    return copy_.report(vote, trip.losses, step, outcome);
  }

  /// The whole job's vote, and which of the copy's variables any worker has a gradient for. The
  /// trip's losses become the whole job's.
  std::pair<Vote, std::vector<bool>> cast(RoundTrip& trip, double row_norm) {
    const auto lap = copy_.probe().time(Work::waiting);
    const double norm =
        context_.plan.rank == 0 ? std::hypot(row_norm, copy_.gradient_norm()) : row_norm;
    voter_.begin_step();
    voter_.add(trip.vote.loss, trip.vote.count);
    voter_.squares().fill_(norm * norm);
    std::vector<double> sums = trip.losses;
    for (const ModelCopy::Held& held : copy_.held()) sums.push_back(held.has_gradient ? 1 : 0);
    sums.push_back(user_error_ ? 1 : 0);
    const Vote vote = voter_.cast(context_.groups, copy_.idle(), sums);
    if (sums.back() > 0) end_with_user_error();
    const auto first_use = sums.begin() + std::ssize(trip.losses);
    trip.losses.assign(sums.begin(), first_use);
    return {vote, {first_use, sums.end() - 1}};
  }

  const TableContext& context_;
  tables::Client client_;
  ModelCopy copy_;
  LocalOptimizer optimizer_;
  Voter voter_;
  Step pass_end_ = 0;
  std::deque<CachedTable> tables_;
  std::exception_ptr user_error_;
};

}  // namespace

std::unique_ptr<Routine> make_device_cache(const TableContext& context) {
  return std::make_unique<DeviceCache>(context);
}

}  // namespace troupe::training
