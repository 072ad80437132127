#include "runtime/report/publisher.hpp"

#include <iomanip>
#include <utility>

#include "runtime/checkpoint/safetensors.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/os/host.hpp"

namespace troupe::report {

Publisher::Publisher(const RunFolder& folder, job::Job job, SchedulerInfo scheduler,
                     Sampler sampler)
    : files_(folder.files()),
      job_(std::move(job)),
      scheduler_(std::move(scheduler)),
      sampler_(std::move(sampler)),
      metrics_(files_.metrics(), os::OutputFile::Mode::append),
      console_(files_.logs() / "scheduler.log") {
  os::replace_file(files_.job(), job::to_toml(job_));
  os::replace_file(files_.members(), members_document(scheduler_, planned_));
}

void Publisher::publish(const std::deque<events::Event>& events) {
  for (const events::Event& event : events) record(event);
  write_metrics();
}

void Publisher::record(const events::Event& event) {
  // Each rank may have the same thing to say, once for each of its groups.
  const auto* notice = std::get_if<events::Notice>(&event);
  if (notice && !noticed_.insert(notice->text).second) return;
  std::visit([this](const auto& one) { on(one); }, event);
  unwritten_ += metrics_line(event, os::unix_time());
}

void Publisher::write_metrics() { metrics_.write(std::exchange(unwritten_, {})); }

void Publisher::on(const events::Planned& planned) {
  planned_ = planned;
  job::Job as_run = job_;
  as_run.train.micro_batch = planned.plan.micro_batch;
  as_run.cluster.threads = planned.plan.threads;
  as_run.cluster.net_map.clear();
  for (const Chunk& chunk : planned.plan.net_map) {
    if (planned.plan.mesh.stages > 1) as_run.cluster.net_map.push_back(chunk.layers);
  }
  os::replace_file(files_.job(), job::to_toml(as_run));
  os::replace_file(files_.members(), members_document(scheduler_, planned));
  console_.show(planned);
}

void Publisher::on(const events::Stepped& stepped) {
  if (stepped.report.outcome != StepOutcome::applied) ++skipped_steps_;
  console_.show(stepped);
}

void Publisher::on(const events::Ended& ended) {
  if (skipped_steps_ > 0) {
    record(events::Notice{concat("skipped ", skipped_steps_, " of ", counted(ended.step, "step"),
                                 ", as non-finite or with no target to learn from")});
  }
  if (ended.status == ExitStatus::done) {
    write_metrics();
    publish_model();
    record_sample();
    console_.say(concat("done: ", counted(ended.step, "step"), " in ", std::fixed,
                        std::setprecision(1), console_.training_seconds(), " s; the model is ",
                        printable(files_.model().string())));
  } else if (ended.status == ExitStatus::stopped) {
    console_.warn(concat("stopped after step ", ended.step, ": ", ended.reason));
  } else {
    console_.warn("error: " + ended.reason);
  }
  std::error_code ignored;  // leftovers are harmless, and the next start removes them
  std::filesystem::remove_all(files_.unpublished(), ignored);
  status_ = ended.status;
}

void Publisher::publish_model() {
  const int stages = planned_.plan.mesh.stages;
  if (stages == 1) return os::publish(files_.model_part(planned_.generation, 0), files_.model());

  // The parts are mapped, not read, so the model need not fit in this process's memory.
  std::deque<checkpoint::SafetensorsFile> parts;
  checkpoint::RawTensors whole;
  for (int stage = 0; stage < stages; ++stage) {
    const auto& tensors =
        parts.emplace_back(files_.model_part(planned_.generation, stage)).tensors();
    whole.insert(tensors.begin(), tensors.end());
  }
  const os::Path joined = files_.unpublished() / files_.model().filename();
  checkpoint::write_safetensors(joined, whole);
  os::publish(joined, files_.model());
}

void Publisher::record_sample() {
  try {
    if (auto text = sampler_(job_, files_.model())) record(events::Sample{std::move(*text)});
  } catch (const std::exception& error) {
    record(events::Notice{"the model is saved, but gave no sample: " + headline_of(error)});
  }
}

}  // namespace troupe::report
