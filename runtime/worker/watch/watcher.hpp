#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "runtime/models/model.hpp"
#include "runtime/worker/watch/dump_files.hpp"
#include "runtime/worker/watch/readings.hpp"

namespace troupe::watch {

/// A worker's place in a generation, as far as watching goes.
struct Post {
  int rank = 0;
  int ranks = 1;
  /// Whether it shows the tensors of its passes. Of a layer's shards, only the first does.
  bool speaks = true;
  /// Whether it shows the variables that it holds. Of replicas in lockstep, only the first does.
  bool leads = true;
  std::function<void(std::vector<Reading>)> observe;
  std::stop_token stop;
};

/// What the threads of a worker share of `[report]`, `[dump]` and `train.infer`, for a generation.
/// It belongs to no one trainer. Each thread works through a `Probe` of its own.
class Watcher {
 public:
  /// What is referred to must outlive it.
  Watcher(const job::Job& job, const models::Model& model, const data::IndexedSource& source,
          Post post)
      : job_(job), model_(model), source_(source), post_(std::move(post)), timings_(no_timings()) {}

  /// The generation goes on from the state at that step. The first call counts; it comes before
  /// any step, from a thread that lasts as long as this does.
  void start_from(Step step) {
    if (shown_step_) return;
    shown_step_ = step;
    if (job_.dump.fields.empty() && job_.dump.parameters.empty()) return;
    using Mode = os::OutputFile::Mode;
    dumps_.emplace(job_, post_.rank, post_.ranks, step == 0 ? Mode::truncate : Mode::append,
                   post_.stop);
  }

  /// No step follows: completes the dumps, and shows the timings that are left.
  void finish() {
    if (dumps_) dumps_->close();
    const std::scoped_lock lock(mutex_);
    if (timings_.steps > 0) show_timings();
  }

 private:
  friend class Probe;

  /// Shows them with all since the last, if `report.every` steps have passed.
  void add(const Timings& timings, Step step) {
    const std::scoped_lock lock(mutex_);
    timings_.steps += timings.steps;
    for (std::size_t work = 0; work < work_names.size(); ++work) {
      timings_.by_work[work] += timings.by_work[work];
    }
    for (std::size_t layer = 0; layer < timings.layers.size(); ++layer) {
      timings_.layers[layer].forward += timings.layers[layer].forward;
      timings_.layers[layer].backward += timings.layers[layer].backward;
    }
    timed_step_ = std::max(timed_step_, step);
    // Where steps are dealt out, the multiple itself may have gone to another worker.
    const Step period = job_.report.every;
    if (timings_.steps > 0 && timed_step_ / period > shown_step_.value() / period) show_timings();
  }

  void show_timings() {
    shown_step_ = timed_step_;
    post_.observe({std::exchange(timings_, no_timings()).to_reading(timed_step_)});
  }

  Timings no_timings() const {
    Timings timings;
    for (const models::LayerRecipe& layer : model_.layers) {
      timings.layers.push_back({printable(layer.name)});
    }
    return timings;
  }

  const job::Job& job_;
  const models::Model& model_;
  const data::IndexedSource& source_;
  const Post post_;
  std::atomic<int> threads_ = 0;
  std::optional<DumpFiles> dumps_;

  std::mutex mutex_;
  std::optional<Step> shown_step_;  ///< up to which the timings have been shown
  Step timed_step_ = 0;
  Timings timings_;
};

}  // namespace troupe::watch
