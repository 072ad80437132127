#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "runtime/checkpoint/store.hpp"
#include "runtime/scheduler/report/console.hpp"
#include "runtime/scheduler/report/predictions_file.hpp"
#include "runtime/scheduler/report/records.hpp"
#include "runtime/scheduler/report/run_folder.hpp"
#include "runtime/scheduler/report/tensorboard.hpp"
#include "runtime/scheduler/report/trace_file.hpp"

namespace troupe::report {

/// Says where a finished run has left what it was for.
std::string result_of(const job::Job& job);

/// Writes the scheduler's events to the run folder and the console. It blocks on the disk, so it
/// runs outside the actors. Errors are `std::system_error`s that name the file.
class Publisher {
 public:
  /// Has the published model write some text, if it is of a kind that can.
  using Sampler = std::function<std::optional<std::string>(const job::Job&, const os::Path& model)>;
  /// Takes each receipt to the scheduler, as soon as it is known.
  using Reply = std::function<void(const events::Receipt&)>;

  /// The folder must have begun, and outlive this.
  Publisher(RunFolder& folder, job::Job job, SchedulerInfo scheduler, Sampler sampler, Reply reply);

  void publish(const std::deque<events::Event>& events);

  Console& console() { return console_; }
  /// How the job ended, once it has.
  const std::optional<events::Ended>& end() const { return end_; }

 private:
  void on(const events::CheckpointWanted& wanted);
  void on(const events::Decided& decided);
  void on(const events::Planned& planned);
  void on(const events::OthersChanged& change);
  void on(const events::Logged& logged);
  void on(const events::Observed& observed);
  void on(const events::Stepped& stepped);
  void on(const events::Evaluated& evaluated);
  void on(const events::Saved& saved);
  void on(const events::NotSaved& failure);
  void on(const events::Notice& notice);
  void on(const events::Ended& ended);
  template <class Event>
  void on(const Event& event) {
    console_.show(event);
    metrics_.add(event);
  }

  void write_history();
  void write_members();
  void store(const events::Saved& saved);
  void clear_unpublished() const;
  void publish_model(Step step);
  void write_trace();
  void publish_results(const events::Ended& ended);
  void record_end(const events::Ended& ended);

  RunFolder& folder_;
  const job::RunFiles& files_;
  job::Job job_;
  SchedulerInfo scheduler_;
  Sampler sampler_;
  Reply reply_;
  checkpoint::Store store_;
  MetricsFile metrics_;
  Console console_;
  std::int64_t samples_;
  std::optional<PredictionsFile> predictions_;
  std::optional<TensorBoard> tensorboard_;
  TraceFile trace_;

  events::Planned planned_;
  std::string members_;  ///< as last written
  history_written written_;
  bool owes_receipt_ = false;
  Step skipped_steps_ = 0;
  std::set<std::string> noticed_;
  std::optional<events::Ended> end_;
};

}  // namespace troupe::report
