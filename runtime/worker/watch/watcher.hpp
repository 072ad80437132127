#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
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
          Post post);

  /// The generation goes on from the state at that step. The first call counts; it comes before
  /// any step, from a thread that lasts as long as this does.
  void start_from(Step step);
  /// No step follows: completes the dumps, and shows the timings that are left.
  void finish();

 private:
  friend class Probe;

  /// Shows them with all since the last, if `report.every` steps have passed.
  void add(const Timings& timings, Step step);
  void show_timings();
  Timings no_timings() const;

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
