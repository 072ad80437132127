#pragma once

#include <vector>

#include "messages/protocol.hpp"
#include "runtime/plan/schedule.hpp"

namespace troupe::worker {

/// A stage actor's decisions: it follows the data cursor and turns the scheduler's grants into
/// instruction lists for its device.
class StagePlanner {
 public:
  explicit StagePlanner(const init_stage& arguments);

  Generation generation() const { return generation_; }
  int rank() const { return rank_; }

  void sync(const sampler_sync& message);
  void open(const next_epoch_start& message);
  std::vector<run_steps> plan(const one_step_start& grant);
  void close(const next_epoch_end& message);
  run_evaluation plan(const evaluation_start& message) const;

 private:
  Generation generation_;
  plan::Pipeline pipeline_;
  int rank_;
  int stage_;
  plan::Deal training_;
  plan::Deal evaluation_;
  std::uint64_t seed_ = 0;
  Cursor cursor_;
  std::int64_t open_epoch_ = 0;
};

}  // namespace troupe::worker
