#include "runtime/scheduler/report/publisher.hpp"

#include <algorithm>
#include <cctype>
#include <iomanip>
#include <utility>

#include "runtime/checkpoint/table_files.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/job/learning_rate.hpp"
#include "runtime/os/host.hpp"
#include "runtime/scheduler/report/log.hpp"

namespace troupe::report {

namespace fs = std::filesystem;

std::string result_of(const job::Job& job) {
  const job::RunFiles files{job.output};
  return job.train.infer ? "the predictions are " + printable(files.predictions().string())
                         : "the model is " + printable(files.model().string());
}

Publisher::Publisher(RunFolder& folder, job::Job job, SchedulerInfo scheduler, Sampler sampler,
                     Reply reply)
    : folder_(folder),
      files_(folder.files()),
      job_(std::move(job)),
      scheduler_(std::move(scheduler)),
      sampler_(std::move(sampler)),
      reply_(std::move(reply)),
      store_(files_.checkpoints()),
      metrics_(files_, folder.history()),
      console_(files_.logs() / "scheduler.log", job_, folder.last_step()),
      samples_(folder.samples()),
      trace_(files_.trace()),
      planned_{.generation = folder.past().journal.generation} {
  os::replace_file(files_.job(), job::to_toml(job_));
  write_members();
  for (const std::string& text : folder.notices()) on(events::Notice{text});
  if (job_.train.infer) predictions_.emplace(files_);
  if (job_.report.tensorboard && !job_.train.infer) tensorboard_.emplace(files_.tensorboard());
  if (!job_.report.trace.empty() && job_.report.trace.front() > folder.last_step()) {
    on(events::Notice{concat("report.trace begins after the last step, ", folder.last_step(),
                             ", so nothing is traced")});
  }
}

void Publisher::publish(const std::deque<events::Event>& events) {
  if (!end_) folder_.check();
  try {
    if (!end_ && metrics_.reopen_if_cut()) {
      on(events::Notice{concat("metrics.jsonl was cut short or removed at step ", metrics_.step(),
                               ", so the history has a gap; the checkpoints are not affected")});
    }
    for (const events::Event& event : events) {
      if (tensorboard_) tensorboard_->add(event);
      std::visit([this](const auto& one) { on(one); }, event);
    }
    write_history();
  } catch (const std::exception& error) {
    try {
      if (!end_) record_end({ExitStatus::failed, metrics_.step(), headline_of(error)});
    } catch (const std::system_error&) {  // the first cause is the one to tell
    }
    throw;
  }
}

void Publisher::write_history() {
  metrics_.write();
  if (std::exchange(owes_receipt_, false)) reply_(written_);
  if (tensorboard_) tensorboard_->write();
}

void Publisher::write_members() {
  std::string members = members_document(scheduler_, planned_);
  if (members != members_) os::replace_file(files_.members(), members_ = std::move(members));
}

void Publisher::on(const events::CheckpointWanted& wanted) {
  const auto step = store_.newest_intact([this](Step damaged, const std::string& cause) {
    on(events::Notice{concat("the checkpoint of step ", damaged, " is damaged: ", cause,
                             "; it is now ", printable(store_.set_aside(damaged).string()))});
  });
  if (!step && !job_.checkpoint.from.empty()) {
    write_history();
    throw std::runtime_error("no checkpoint is intact; run the job again to start from " +
                             printable(job_.checkpoint.from.string()));
  }
  reply_(checkpoint_found{wanted.generation, step.value_or(0), step ? store_.path_of(*step) : "",
                          store_.best_step()});
}

void Publisher::on(const events::Decided& decided) {
  const Journal& journal = decided.journal;
  write_history();
  write_journal(files_.journal(), journal);
  if (metrics_.step() < journal.step) {
    on(events::Notice{concat("metrics.jsonl ends at step ", metrics_.step(),
                             " and the run goes on from step ", journal.step,
                             ", so the history has a gap")});
  }
  metrics_.rewind(journal.step);
  if (predictions_) predictions_->rewind(std::min(samples_, journal.step * job_.train.batch));
  written_ = {journal.generation, journal.step};
  reply_(journal_synced{journal.generation});
}

void Publisher::on(const events::Planned& planned) {
  planned_ = planned;
  write_members();
  job::Job as_run = job_;
  // Where a size that the job names would cut some batch in another way, it stays left out.
  const std::int64_t size = planned.plan.micro_batch;
  const auto is_cut_alike = [&](std::int64_t batch) {
    return batch < size || (batch + 1) % size <= 1;
  };
  if (!planned.plan.cuts_evenly ||
      (is_cut_alike(job_.train.batch) && is_cut_alike(samples_ % job_.train.batch))) {
    as_run.train.micro_batch = size;
  }
  // A number in the file would keep the threads from giving way to other programs.
  if (planned.plan.threads == 1 || !job_.train.is_in_lockstep())
    as_run.cluster.threads = planned.plan.threads;
  as_run.cluster.net_map.clear();
  for (const Chunk& chunk : planned.plan.net_map) {
    if (planned.plan.mesh.stages > 1) as_run.cluster.net_map.push_back(chunk.layers);
  }
  os::replace_file(files_.job(), job::to_toml(as_run));
  console_.show(planned);
  metrics_.add(planned);
}

void Publisher::on(const events::OthersChanged& change) {
  planned_.others = change.others;
  write_members();
}

void Publisher::on(const events::Logged& logged) {
  std::string name = concat(logged.process, '-', logged.host, ".log");
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.'; }, '-');
  try {
    open_log(files_.logs() / name).append_whole(logged.text);
  } catch (const std::system_error&) {  // as with the scheduler's own log, no reason to end a run
  }
}

void Publisher::on(const events::Observed& observed) {
  for (const Reading& reading : observed.readings) {
    if (reading.kind == Reading::Kind::prediction) {
      predictions_.value().add(watch::Predictions::from(reading));
    } else if (reading.kind == Reading::Kind::trace &&
               !trace_.add(observed.rank, watch::Span::from(reading))) {
      on(events::Notice{concat("the trace is cut short at ", TraceFile::most_spans,
                               " spans; choose fewer steps for report.trace")});
    }
  }
  console_.show(observed);
  metrics_.add(observed);
}

void Publisher::write_trace() {
  try {
    if (trace_.write()) console_.say("the trace is " + printable(files_.trace().string()));
  } catch (const std::system_error& error) {
    on(events::Notice{"the trace was not written: " + printable(error.what())});
  }
}

void Publisher::on(const events::Stepped& stepped) {
  if (stepped.report.outcome != StepOutcome::applied) ++skipped_steps_;
  written_.step = stepped.report.step;
  owes_receipt_ = true;
  console_.show(stepped);
  metrics_.add(stepped);
  if (!job_.report.trace.empty() && stepped.report.step == job_.report.trace.back()) write_trace();
}

void Publisher::on(const events::Evaluated& evaluated) {
  written_.evaluated_step = evaluated.step;
  owes_receipt_ = true;
  console_.show(evaluated);
  metrics_.add(evaluated);
  for (const Total& total : evaluated.totals) {
    if (!total.has_one_label()) continue;
    on(events::Notice{printable(total.name) + " needs both labels, and the test set has only one"});
  }
}

void Publisher::on(const events::Saved& saved) {
  write_history();
  checkpoint_published receipt{saved.generation, saved.step, store_.path_of(saved.step)};
  try {
    store(saved);
    metrics_.add(saved);
    console_.log("saved " + printable(receipt.folder));
  } catch (const std::system_error& error) {
    receipt.error = error.what();
  }
  clear_unpublished();  // of what earlier generations left; the next begins only with the receipt
  metrics_.write();
  receipt.best_step = store_.best_step();
  reply_(receipt);
}

void Publisher::store(const events::Saved& saved) {
  const os::Path folder = files_.unpublished_checkpoint(saved.generation, saved.step);
  const job::Optimizer& optimizer = job_.optimizer;
  const double rate =
      job::learning_rate(optimizer, optimizer.options.lr, saved.step, planned_.last_step);
  metrics_.sync();  // so that no crash leaves a checkpoint ahead of the history
  if (predictions_) predictions_->sync();
  std::vector<CheckpointPart> parts = saved.parts;
  if (folder_.has_frozen_part()) parts.push_back(store_.share_frozen_part(folder));
  checkpoint::write_manifest(folder, {saved.step, saved.cursor, planned_.last_step, rate,
                                      os::unix_time(), job::to_toml(job_), parts});
  store_.add(folder, saved.step);
  if (saved.is_best) store_.mark_best(saved.step);
  try {
    store_.prune(job_.checkpoint.keep, files_.unpublished());
  } catch (const std::system_error& error) {
    on(events::Notice{concat("an old checkpoint could not be removed: ", printable(error.what()))});
  }
}

void Publisher::clear_unpublished() const {
  std::error_code ignored;  // leftovers are harmless, and the next start removes them
  for (const auto& entry : fs::directory_iterator(files_.unpublished(), ignored)) {
    fs::remove_all(entry.path(), ignored);
  }
}

void Publisher::on(const events::NotSaved& failure) {
  std::error_code ignored;
  fs::remove_all(files_.unpublished_checkpoint(failure.generation, failure.step), ignored);
  on(events::Notice{concat("the checkpoint of step ", failure.step, " was not saved, and earlier ",
                           "ones are kept: ", failure.cause)});
}

void Publisher::on(const events::Notice& notice) {
  // Each rank may have the same thing to say, once for each of its groups and generations.
  if (!noticed_.insert(notice.text).second) return;
  console_.warn("notice: " + notice.text);
  metrics_.add(notice);
}

void Publisher::on(const events::Ended& ended) {
  write_trace();
  if (skipped_steps_ > 0) {
    on(events::Notice{concat("skipped ", skipped_steps_, " of ", counted(ended.step, "step"),
                             ", as non-finite or with no target to learn from")});
  }
  if (ended.status == ExitStatus::done) {
    publish_results(ended);
  } else if (ended.status == ExitStatus::stopped) {
    console_.warn(concat("stopped after step ", ended.step, ": ", ended.reason));
  } else {
    console_.warn("error: " + ended.reason);
  }
  if (ended.status == ExitStatus::stopped || (ended.status != ExitStatus::done && ended.step > 0)) {
    const std::vector<Step> saved = store_.steps();
    console_.say(concat("the same command goes on from step ", saved.empty() ? 0 : saved.back()));
  }
  record_end(ended);
}

void Publisher::publish_results(const events::Ended& ended) {
  write_history();
  if (!ended.reason.empty()) console_.say("stopping early: " + ended.reason);
  if (predictions_) predictions_->publish(samples_);
  try {
    publish_model(ended.step);
  } catch (const std::system_error& error) {
    throw std::runtime_error(concat(
        error.what(), "; the last step is saved, and the same command writes the model from it"));
  }
  console_.show_traffic();
  console_.say(concat("done: ", counted(ended.step, "step"), " in ", std::fixed,
                      std::setprecision(1), console_.training_seconds(), " s; ", result_of(job_)));
}

void Publisher::record_end(const events::Ended& ended) {
  std::error_code ignored;
  fs::remove_all(files_.unpublished(), ignored);
  metrics_.add(ended);
  metrics_.sync();
  end_ = ended;
}

void Publisher::publish_model(Step step) {
  const os::Path aside = files_.unpublished() / files_.model().filename();
  checkpoint::write_safetensors(aside, checkpoint::StoredModel(store_.path_of(step)).tensors());
  if (const checkpoint::StoredTables tables(store_.path_of(step)); !tables.by_name().empty()) {
    const os::Path tables_aside = files_.unpublished() / files_.tables().filename();
    tables.publish_in(tables_aside);
    fs::remove_all(files_.tables());
    os::publish(tables_aside, files_.tables());
  }
  os::publish(aside, files_.model());
  if (job_.train.infer) return;
  try {
    if (auto text = sampler_(job_, files_.model())) on(events::Sample{std::move(*text)});
  } catch (const std::exception& error) {
    on(events::Notice{"the model is saved, but gave no sample: " + headline_of(error)});
  }
}

}  // namespace troupe::report
