#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/models/loss.hpp"
#include "runtime/plan/shares.hpp"
#include "runtime/worker/watch/stopwatch.hpp"
#include "runtime/worker/watch/values.hpp"
#include "runtime/worker/watch/watcher.hpp"

namespace troupe::watch {

/// The instances of a forward pass.
struct Samples {
  plan::Slice slice;
  std::optional<std::uint64_t> shuffle_seed;
  const NamedTensors* batch = nullptr;  ///< on the host; null on a stage that does not read it
  bool opens_step = true;               ///< they are the first of the step's batch
};

/// The variables that a thread works with, by name. Their memory must stay where it is.
struct Variables {
  NamedTensors values;
  NamedTensors gradients;  ///< of the trained ones, summed over the batch
};

/// One thread's view of its steps. A step makes the calls below in their order, those of a pass
/// once for each; any may be left out. With no option on, each returns at once.
///
/// A failed check or dump throws `worker::JobError`.
class Probe {
 public:
  /// While it lives, the thread's time goes to one task.
  class [[nodiscard]] Lap {
   public:
    Lap(Probe* probe, Task task) : probe_(probe && probe->is_timing_ ? probe : nullptr) {
      if (probe_) before_ = probe_->turn_to(task);
    }
    Lap(const Lap&) = delete;
    Lap& operator=(const Lap&) = delete;
    ~Lap() {
      if (probe_) probe_->turn_to(before_);
    }

   private:
    Probe* probe_;
    Task before_;
  };

  /// `await_device` waits for queued work, where a device has a queue.
  Probe(Watcher& watcher, Variables variables, std::function<void()> await_device = nullptr);

  Lap time(Work work) { return {this, {work}}; }
  bool is_timing() const { return is_timing_; }

  void begin_step(Step step);

  void begin_pass(const Samples& samples);
  /// Sees those of the first layer's inputs that come from sparse tables.
  void see_lookups(const NamedTensors& inputs);
  void see_layer(int layer, const NamedTensors& inputs, const NamedTensors& outputs);
  void see_loss(const models::Tally& loss);
  /// Writes the pass's dump and its predictions.
  void end_pass();

  /// The gradients are complete, and nothing has been updated.
  void check_variables();
  /// `loss` is the step's mean, unless another worker shows it. The gradients are sums over
  /// `count`.
  void see_result(std::optional<double> loss, std::int64_t count);
  /// After the update, if there is one.
  void end_step();
  /// In place of that, where the thread turns to other steps, and begins this one again later.
  void pause_step();

 private:
  struct OpenPass {
    Samples samples;
    std::map<std::string, Values> fields;  ///< to be dumped
    std::map<std::string, Values> batch_fields;
    std::map<std::string, Values> outputs;  ///< to be predicted
    bool reaches_end = false;               ///< of the model
  };

  void see(const std::string& name, const at::Tensor& tensor, std::map<std::string, Values>& kept);
  void see_variable(const std::string& name, const at::Tensor& tensor, std::int64_t divisor);
  void check(const std::string& name, const at::Tensor& tensor);
  void fetch(const std::string& name, const at::Tensor& tensor);
  Values values_of(const std::string& name, const at::Tensor& tensor) const;
  bool has_field(const std::string& name) const;

  std::vector<std::string> ids_of(const Samples& samples) const;
  bool is_sampled(const std::string& id) const;
  void dump_fields(const OpenPass& pass, const std::vector<std::string>& ids);
  void predict(const OpenPass& pass, const std::vector<std::string>& ids);

  Task turn_to(Task task);
  void time_backward(int layer, const NamedTensors& inputs, const NamedTensors& outputs);
  void report_time(std::int64_t steps_ended);
  void show_readings();

  Watcher& watcher_;
  const job::Job& job_;
  const Variables variables_;
  const std::function<void()> await_device_;
  const int thread_;
  const bool sees_tensors_;
  std::map<std::string, bool> is_checked_;  ///< as the patterns have it, by name

  Step step_ = 0;
  bool is_timing_ = false;
  bool is_tracing_ = false;
  bool is_fetching_ = false;
  bool dumps_variables_ = false;
  std::optional<OpenPass> pass_;
  std::vector<Reading> readings_;
  Stopwatch stopwatch_;
  Stopwatch::Clock::time_point step_start_;
};

}  // namespace troupe::watch
