#include "messages/state.hpp"

#include <algorithm>
#include <cmath>

namespace troupe {

void Total::add(const Total& part) {
  sum += part.sum;
  count += part.count;
  std::vector<ScoreBin> both(bins.size() + part.bins.size());
  std::ranges::merge(bins, part.bins, both.begin(), {}, &ScoreBin::place, &ScoreBin::place);
  bins.clear();
  for (const ScoreBin& bin : both) {
    if (bins.empty() || bins.back().place != bin.place) bins.push_back({bin.place});
    bins.back().negatives += bin.negatives;
    bins.back().positives += bin.positives;
  }
}

double Total::mean() const {
  if (bins.empty()) return sum / count;
  // The share of pairs of a positive and a negative that are in the right order. A tie is half.
  double negatives = 0;
  double positives = 0;
  double in_order = 0;
  for (const ScoreBin& bin : bins) {
    in_order += bin.positives * (negatives + bin.negatives / 2);
    negatives += bin.negatives;
    positives += bin.positives;
  }
  return in_order / (negatives * positives);
}

bool Total::has_one_label() const { return !bins.empty() && std::isnan(mean()); }

void add_to(std::vector<Total>& totals, const Total& part) {
  auto total = std::ranges::find(totals, part.name, &Total::name);
  if (total == totals.end()) total = totals.insert(total, {part.name});
  total->add(part);
}

void GatheredStep::add(const StepReport& part, bool leads) {
  if (ranks++ == 0) {
    report = part;
    return;
  }
  // Equal values stay as they are, to the bit.
  const auto blend = [](double& mean, double value, double share) {
    if (value != mean) mean = share == 1 ? value : mean + (value - mean) * share;
  };
  report.count += part.count;
  if (part.count > 0)
    blend(report.loss, part.loss,
          static_cast<double>(part.count) / static_cast<double>(report.count));
  if (report.outcome == StepOutcome::skipped_empty ||
      part.outcome == StepOutcome::skipped_non_finite)
    report.outcome = part.outcome;
  if (leads) report.gradient_norm = part.gradient_norm;
  report.time = std::max(report.time, part.time);
  blend(report.seconds, part.seconds, 1.0 / ranks);
  if (part.seconds > 0)
    blend(report.idle_share, part.idle_share, part.seconds / (report.seconds * ranks));
  for (const Total& loss : part.losses) add_to(report.losses, loss);
  report.wire_bytes += part.wire_bytes;
}

}  // namespace troupe
