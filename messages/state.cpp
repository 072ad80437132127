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

}  // namespace troupe
