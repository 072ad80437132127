#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "actors/sim/stand_in.hpp"
#include "messages/events.hpp"
#include "runtime/plan/timeline.hpp"

namespace troupe::sim {

/// A run's folder, which outlives its schedulers, and the judge of all that they publish: the
/// history must have each step once, and every evaluation and checkpoint must be of the state that
/// the history's steps lead to.
class StandInFolder {
 public:
  using Reply = std::function<void(const events::Receipt&)>;

  StandInFolder(Shared& shared, const job::Job& job, plan::Timeline timeline);

  void take(const events::Event& event, const Reply& reply);
  /// What a scheduler would read. `is_running` tells of a pid.
  events::Past past(const std::function<bool(int)>& is_running) const;
  void damage_newest_checkpoint();

  Step step() const { return std::ssize(states_) - 1; }
  Step saved_step() const { return checkpoints_.empty() ? 0 : checkpoints_.rbegin()->first; }
  /// All that it has taken.
  const std::vector<events::Event>& events() const { return events_; }

 private:
  void on(const events::CheckpointWanted& wanted, const Reply& reply);
  void on(const events::Decided& decided, const Reply& reply);
  void on(const events::Stepped& stepped, const Reply& reply);
  void on(const events::Evaluated& evaluated, const Reply& reply);
  void on(const events::Saved& saved, const Reply& reply);
  void on(const events::Ended& ended, const Reply& reply);
  template <class Event>
  void on(const Event& /*event*/, const Reply& /*reply*/) {}

  template <class... Words>
  bool require(bool holds, const Words&... violation);

  Shared& shared_;
  job::Path output_;
  plan::Timeline timeline_;
  std::vector<events::Event> events_;
  Journal journal_;
  history_written written_;
  std::vector<std::uint64_t> states_ = {initial_state};  ///< by step
  std::map<Step, events::Evaluated> evaluations_;
  std::map<Step, std::string> checkpoints_;  ///< their folders; empty where one is damaged
  Step best_step_ = 0;
};

}  // namespace troupe::sim
