#pragma once

#include <algorithm>
#include <limits>
#include <memory>

#include "runtime/job/fingerprints.hpp"
#include "runtime/job/job.hpp"
#include "runtime/plan/timeline.hpp"

namespace troupe::job {

struct Script;

/// The bytes that one parameter takes where it is whole.
struct ParameterBytes {
  std::int64_t weights = 0;
  std::int64_t gradient = 0;  ///< none if it is frozen
  std::int64_t optimizer = 0;
};

struct LayerFacts {
  std::string name;
  std::map<std::string, std::int64_t> parameters;  ///< their sizes, by name
  double seconds = 0;  ///< of a forward and a backward pass; measured only if the job needs it
  std::map<std::string, ParameterBytes> bytes;  ///< of frozen parameters too
  std::int64_t gathered_bytes = 0;              ///< the most of its weights that are in use at once
  // Measured only for a plan, and for each sample.
  double kept_bytes = 0;     ///< from its forward pass to its backward pass
  double working_bytes = 0;  ///< beyond those, within either pass
};

/// What the scheduler needs to know of a job's model and data.
struct Facts {
  std::int64_t train_samples = 0;
  std::int64_t test_samples = 0;
  std::int64_t parameters = 0;
  std::vector<LayerFacts> layers;
  std::map<std::string, std::vector<std::int64_t>> shapes;  ///< of all parameters and buffers
  std::vector<std::string> metrics;  ///< what an evaluation reports, the loss included
  std::vector<std::string> data;     ///< as `worker::Trainer::prepare` gives it
  Fingerprints files;
  std::map<std::string, std::int64_t> tables;  ///< the widths of the sparse ones
  std::vector<std::string> notices;            ///< about its data
  std::shared_ptr<const Script> script;        ///< null unless the job is one's
  std::int64_t process_bytes =
      0;  ///< of a worker with its data open and no model; measured for a plan
};

inline plan::Timeline timeline_of(const Job& job, const Facts& facts) {
  plan::Timeline timeline{.samples = facts.train_samples, .batch = job.train.batch};
  constexpr Step unbounded = std::numeric_limits<Step>::max();
  const Step per_epoch = timeline.steps_per_epoch();
  const Step epochs = std::min(job.train.epochs.value_or(unbounded), unbounded / 2 / per_epoch);
  timeline.last_step = std::min(job.train.steps.value_or(unbounded), epochs * per_epoch);
  if (facts.test_samples > 0) timeline.evaluation_period = job.train.eval_every.value_or(per_epoch);
  return timeline;
}

}  // namespace troupe::job
