#include "runtime/scheduler/link_watch.hpp"

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::scheduler {
namespace {

constexpr int remarkable_percent = 30;
constexpr Step fewest_rounds = 3;
constexpr double fewest_seconds = 3;

}  // namespace

LinkWatch::LinkWatch(const job::Job& job, const Layout& layout)
    : job_(job), mesh_(layout.plans.front().mesh) {
  if (job.train.uses_tables() || layout.addresses.front().empty()) return;
  times_.resize(mesh_.size());
  const auto micro_batches = static_cast<double>(
      plan::divide_up(job.train.batch, layout.plans.front().micro_batch * mesh_.replicas));
  const double busy = micro_batches / (micro_batches + mesh_.stages - 1);
  most_idle_share_ = 1 - busy * (100 - remarkable_percent) / 100;
}

std::optional<std::string> LinkWatch::record(const one_step_done& report) {
  if (times_.empty()) return std::nullopt;
  const auto is_enough = [this](const Times& times) {
    return times.steps > fewest_rounds * job_.train.average_every &&
           times.seconds >= fewest_seconds;
  };
  Times& own = times_.at(report.rank);
  const bool was_enough = is_enough(own);
  for (const StepReport& step : report.steps) {
    ++own.steps;
    own.seconds += step.seconds;
    own.idle_seconds += step.seconds * step.idle_share;
  }
  if (!was_enough && is_enough(own)) ++well_measured_;
  if (well_measured_ < times_.size()) return std::nullopt;

  const bool all_wait = std::ranges::all_of(times_, [this](const Times& times) {
    return times.idle_seconds > most_idle_share_ * times.seconds;
  });
  times_.assign(all_wait ? 0 : times_.size(), {});
  well_measured_ = 0;
  if (!all_wait) return std::nullopt;
  return concat("the link between the hosts holds the job back: every worker waits for over ",
                remarkable_percent, "% of its time; try ", advice());
}

std::string LinkWatch::advice() const {
  const job::Train& train = job_.train;
  const job::Outer& outer = job_.outer;
  const bool can_round = job_.cluster.shards == 1 && !job_.has_residuals();
  if (mesh_.replicas == 1)
    return "a replica on each host, with fewer cluster.stages or cluster.shards";
  if (job_.cluster.has_ranges()) return "cluster.partition = \"none\" and cluster.parity = false";
  if (train.reproducible) return "a larger train.batch";
  if (!train.steps_alone()) {
    return can_round ? "train.wire = \"int8\", or train.average = \"weights\" with [outer]"
                     : "train.average = \"weights\" with [outer]";
  }
  if (can_round) return "outer.wire = \"int4\"";
  return outer.overlap < train.average_every / outer.fragments ? "a larger outer.overlap"
                                                               : "a larger train.average_every";
}

}  // namespace troupe::scheduler
