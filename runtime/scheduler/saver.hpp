#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/job/sections/checkpoint.hpp"
#include "runtime/scheduler/actions.hpp"

namespace troupe::scheduler {

/// When a checkpoint is due, and the one that is being written. There is never more than one.
class Saver {
 public:
  Saver(const job::Checkpoint& settings, Step best_step, Actions& actions, Instant now);

  /// Of the newest checkpoint that it knows of. The initial state is that of step 0.
  Step saved_step() const { return saved_step_; }
  Step best_step() const { return best_step_; }
  bool is_busy() const { return open_.has_value(); }
  bool is_saving_best() const { return open_ && open_->saved.is_best; }
  /// Whether this generation has saved `step`, is saving it or has failed to.
  bool has_tried(Step step) const { return step == saved_step_ || step == tried_step_; }
  /// Why the last attempt failed.
  const std::string& error() const { return error_; }

  /// By `checkpoint.every`, or on request.
  bool is_due(Step step, Instant now) const;
  /// The first step from `step` on that is known now to be due.
  Step next_due(Step step) const;

  void start(const checkpoint_start& order, events::Saved description, int ranks);
  void on(const checkpoint_done& report, Instant now);
  void on(const checkpoint_published& receipt, Instant now);
  void on(const checkpoint_found& receipt);
  /// The generation has ended, and what it was writing will never be whole.
  void abandon();

  /// It is answered by the first checkpoint of `step` or a later one.
  void request(RequestId request, Step step);
  /// Answers the requests that are left.
  void close(const std::string& reason);

 private:
  struct Open {
    events::Saved saved;
    int awaited = 0;
  };

  void finish(Step step, const command_result& result, Instant now);

  const job::Period period_;
  Actions& actions_;
  Step saved_step_ = 0;
  Step best_step_;
  Step tried_step_ = 0;
  Instant last_time_;
  std::optional<Open> open_;
  std::string error_;
  std::multimap<Step, RequestId> requests_;
};

}  // namespace troupe::scheduler
