#include "runtime/control/step_runner.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "messages/text.hpp"
#include "runtime/job/learning_rate.hpp"

namespace troupe::control {
namespace {

double mean(double sum, std::int64_t count) {
  return count > 0 ? sum / static_cast<double>(count) : NAN;
}

}  // namespace

StepRunner::StepRunner(engine::Engine& engine, job::Job job, Step last_step)
    : engine_(engine), job_(std::move(job)), last_step_(last_step) {
  update_.learning_rates.resize(job_.optimizer.groups.size() + 1);
}

StepReport StepRunner::run(const engine::Batch& batch, const Instructions& instructions) {
  engine_.compute_gradients(batch, instructions);
  engine_.finish_reductions();
  const engine::Vote vote = engine_.vote();

  const StepOutcome outcome = judge(vote, batch.step);
  if (outcome == StepOutcome::applied) engine_.apply(update_for(vote, batch.step));
  if (averages_weights_after(batch.step)) engine_.average_weights();
  return {.step = batch.step,
          .outcome = outcome,
          .loss = mean(vote.loss, vote.count),
          .gradient_norm = mean(vote.gradient_norm, vote.gradient_count),
          .idle_share = engine_.idle_share()};
}

StepOutcome StepRunner::judge(const engine::Vote& vote, Step step) const {
  if (vote.count == 0) return StepOutcome::skipped_empty;
  if (vote.finite) return StepOutcome::applied;
  if (job_.train.non_finite == job::OnNonFinite::skip) return StepOutcome::skipped_non_finite;
  throw JobError(concat("step ", step, " has a non-finite ",
                        std::isfinite(vote.loss) ? "gradient" : "loss",
                        " (NaN or infinity); lower optimizer.lr, look for such values in the data, "
                        "or set train.non_finite = \"skip\""));
}

const engine::Update& StepRunner::update_for(const engine::Vote& vote, Step step) {
  update_.gradient_divisor = static_cast<double>(vote.gradient_count);
  if (job_.train.clip_norm) {
    constexpr double guard = 1e-6;  // as in PyTorch's clip_grad_norm_
    const double norm = mean(vote.gradient_norm, vote.gradient_count);
    update_.gradient_divisor *= std::max(1.0, (norm + guard) / *job_.train.clip_norm);
  }
  for (std::size_t group = 0; group < update_.learning_rates.size(); ++group) {
    const double peak = job::options_of(job_.optimizer, group).lr;
    update_.learning_rates[group] = job::learning_rate(job_.optimizer, peak, step, last_step_);
  }
  return update_;
}

bool StepRunner::averages_weights_after(Step step) const {
  return job_.train.average == job::Average::weights &&
         (step % job_.train.average_every == 0 || step == last_step_);
}

}  // namespace troupe::control
