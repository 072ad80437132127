#include "runtime/scheduler/scoreboard.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "messages/text.hpp"

namespace troupe::scheduler {
namespace {

constexpr double worst = std::numeric_limits<double>::infinity();

/// A named loss's metrics are called `NAME.auc` and so on.
bool is_better_when_high(const std::string& metric) {
  const std::string own_name = metric.substr(metric.rfind('.') + 1);
  return own_name == "accuracy" || own_name == "auc";
}

}  // namespace

Scoreboard::Scoreboard(const job::Job& job, const std::vector<events::Evaluated>& evaluations)
    : job_(job),
      metric_(job.checkpoint.best.empty() ? "loss" : job.checkpoint.best),
      highest_wins_(job.checkpoint.goal == job::Goal::automatic
                        ? is_better_when_high(metric_)
                        : job.checkpoint.goal == job::Goal::highest) {
  for (const events::Evaluated& evaluation : evaluations) record(evaluation);
}

void Scoreboard::record(const events::Evaluated& evaluation) {
  const auto total = std::ranges::find(evaluation.totals, metric_, &Total::name);
  double& score = scores_[evaluation.step] = worst;
  if (total == evaluation.totals.end() || !std::isfinite(total->mean())) return;
  score = highest_wins_ ? -total->mean() : total->mean();
}

bool Scoreboard::beats(Step step, Step best_step) const {
  if (job_.checkpoint.best.empty() || !has(step)) return false;
  return scores_.at(step) < (has(best_step) ? scores_.at(best_step) : worst);
}

std::optional<std::string> Scoreboard::reason_to_stop_at(Step step) const {
  if (!job_.train.patience || !has(step)) return std::nullopt;
  double to_beat = worst;
  std::int64_t without_gain = 0;
  for (const auto& [at, score] : scores_) {
    ++without_gain;
    if (score >= to_beat - job_.train.min_delta) continue;
    to_beat = score;
    without_gain = 0;
  }
  if (without_gain < *job_.train.patience) return std::nullopt;
  return concat(printable(metric_), " has not improved in ", counted(without_gain, "evaluation"),
                " (train.patience)");
}

}  // namespace troupe::scheduler
