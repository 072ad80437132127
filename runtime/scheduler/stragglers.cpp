#include "runtime/scheduler/stragglers.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "messages/text.hpp"

namespace troupe::scheduler {
namespace {

constexpr Step fewest_steps = 4;
constexpr Seconds shortest_stretch{1.5};
/// How much more of a step the typical rank must be idle than the slowest.
constexpr double remarkable_gap = 0.25;

}  // namespace

std::optional<std::string> Stragglers::record(const one_step_done& report, Instant now) {
  if (idleness_.size() < 2 || report.rank >= std::ssize(idleness_)) return std::nullopt;
  start_ = start_.value_or(now);
  Idleness& own = idleness_.at(report.rank);
  for (const StepReport& step : report.steps) {
    // A rank that is dealt steps does its waiting in a few of them, so each counts by its length.
    const double seconds = std::max(0.0, step.time - own.latest_time.value_or(step.time));
    own.latest_time = std::max(step.time, own.latest_time.value_or(step.time));
    own.seconds += seconds;
    own.idle_seconds += seconds * step.idle_share;
    if (++own.steps == fewest_steps) ++well_measured_;
  }
  if (well_measured_ < idleness_.size() || now - *start_ < shortest_stretch) return std::nullopt;
  start_ = now;
  well_measured_ = 0;
  return end_stretch();
}

std::optional<std::string> Stragglers::end_stretch() {
  std::vector<std::pair<double, int>> ranks;
  for (Idleness& own : idleness_) {
    ranks.emplace_back(own.seconds > 0 ? own.idle_seconds / own.seconds : 0, ranks.size());
    own = {.latest_time = own.latest_time};
  }
  std::sort(ranks.begin(), ranks.end());
  const auto [least, slowest] = ranks.front();
  const double typical = ranks[(ranks.size() + 1) / 2].first;  // the median of the others
  const std::optional<int> before = std::exchange(suspect_, std::nullopt);
  if (typical - least < remarkable_gap) return std::nullopt;
  suspect_ = slowest;
  if (before != slowest || !named_.insert(slowest).second) return std::nullopt;
  return concat("worker ", slowest,
                " is the slowest rank and holds the others back: they are idle ",
                std::llround(100 * typical), "% of each step, and it ", std::llround(100 * least),
                "%; report.debug shows where its time goes");
}

}  // namespace troupe::scheduler
