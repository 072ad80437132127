#include "runtime/worker/watch/watcher.hpp"

#include <utility>

namespace troupe::watch {

Watcher::Watcher(const job::Job& job, const models::Model& model, const data::IndexedSource& source,
                 Post post)
    : job_(job), model_(model), source_(source), post_(std::move(post)), timings_(no_timings()) {}

void Watcher::start_from(Step step) {
  if (shown_step_) return;
  shown_step_ = step;
  if (job_.dump.fields.empty() && job_.dump.parameters.empty()) return;
  using Mode = os::OutputFile::Mode;
  dumps_.emplace(job_, post_.rank, post_.ranks, step == 0 ? Mode::truncate : Mode::append,
                 post_.stop);
}

void Watcher::finish() {
  if (dumps_) dumps_->close();
  const std::scoped_lock lock(mutex_);
  if (timings_.steps > 0) show_timings();
}

void Watcher::add(const Timings& timings, Step step) {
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

void Watcher::show_timings() {
  shown_step_ = timed_step_;
  post_.observe({std::exchange(timings_, no_timings()).to_reading(timed_step_)});
}

Timings Watcher::no_timings() const {
  Timings timings;
  for (const models::LayerRecipe& layer : model_.layers) {
    timings.layers.push_back({printable(layer.name)});
  }
  return timings;
}

}  // namespace troupe::watch
