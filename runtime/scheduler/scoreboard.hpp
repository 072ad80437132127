#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/events.hpp"
#include "runtime/job/job.hpp"

namespace troupe::scheduler {

/// The evaluations in the history, by the metric that the job watches. It keeps nothing else, so a
/// run that was resumed judges them as one that was never stopped.
class Scoreboard {
 public:
  Scoreboard(const job::Job& job, const std::vector<events::Evaluated>& evaluations);

  void record(const events::Evaluated& evaluation);
  /// Forgets the evaluations after `step`.
  void rewind(Step step) { scores_.erase(scores_.upper_bound(step), scores_.end()); }
  bool has(Step step) const { return scores_.contains(step); }

  /// Whether a checkpoint of `step` should replace that of `best_step` as the best.
  bool beats(Step step, Step best_step) const;
  /// Why the run ends with the evaluation of `step`, if `train.patience` says that it does.
  std::optional<std::string> reason_to_stop_at(Step step) const;

 private:
  const job::Job& job_;
  std::string metric_;
  bool highest_wins_;
  std::map<Step, double> scores_;  ///< lower is better; infinity where there is no number
};

}  // namespace troupe::scheduler
