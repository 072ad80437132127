// Where a probe's thread spends its time.

#include <algorithm>

#include "runtime/os/host.hpp"
#include "runtime/worker/watch/probe.hpp"

namespace troupe::watch {
namespace {

/// The probe whose thread this is, during a backward pass that is timed. A graph's hooks find it
/// here, as they may run on another thread than the one that made them.
thread_local Probe* in_backward = nullptr;

double unix_time_of(Stopwatch::Clock::time_point time) {
  using Seconds = std::chrono::duration<double>;
  static const double offset =
      os::unix_time() - Seconds(Stopwatch::Clock::now().time_since_epoch()).count();
  return offset + Seconds(time.time_since_epoch()).count();
}

}  // namespace

Task Probe::turn_to(Task task) {
  if (await_device_ && job_.report.debug && is_compute(stopwatch_.task().work)) {
    try {
      await_device_();
    } catch (const std::exception&) {  // a lap may end in a destructor; the step's own wait throws
    }
  }
  in_backward = task.work == Work::backward ? this : nullptr;
  return stopwatch_.turn_to(task);
}

// Autograd works from the last node to the first, so a layer's turn begins with its outputs.
void Probe::time_backward(int layer, const NamedTensors& inputs, const NamedTensors& outputs) {
  for (const auto& output : outputs) {
    const at::Tensor& tensor = output.second;
    if (!tensor.defined() || !tensor.grad_fn()) continue;
    const auto is_passed_on = [&](const auto& input) { return input.second.is_same(tensor); };
    if (std::ranges::any_of(inputs, is_passed_on)) continue;
    tensor.register_hook([layer](const at::Tensor& /*gradient*/) {
      if (in_backward) in_backward->turn_to({Work::backward, layer});
    });
  }
}

void Probe::report_time(std::int64_t steps_ended) {
  stopwatch_.turn_to({});
  const std::vector<models::LayerRecipe>& layers = watcher_.model_.layers;
  Timings timings{.steps = steps_ended, .layers = std::vector<Timings::Layer>(layers.size())};
  const auto trace = [&](const std::string& name, const Stopwatch::Stretch& stretch) {
    readings_.push_back(Span{step_, name, stretch.task.work, thread_, unix_time_of(stretch.start),
                             unix_time_of(stretch.end)}
                            .to_reading());
  };
  if (is_tracing_) trace(concat("step ", step_), {{}, step_start_, stopwatch_.last_turn()});
  for (const Stopwatch::Stretch& stretch : stopwatch_.take()) {
    const auto [work, layer] = stretch.task;
    if (work == Work::other && stretch.start < step_start_) continue;  // between two steps
    timings[work] += stretch.seconds();
    if (layer >= 0) {
      Timings::Layer& own = timings.layers[layer];
      (work == Work::forward ? own.forward : own.backward) += stretch.seconds();
    }
    if (!is_tracing_ || work == Work::other) continue;
    trace(layer < 0 ? name_of(work) : name_of(work) + ' ' + layers[layer].name, stretch);
  }
  if (job_.report.debug) watcher_.add(timings, step_);
}

}  // namespace troupe::watch
