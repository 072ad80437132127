#include "runtime/report/publisher.hpp"

#include <iomanip>
#include <utility>

#include "runtime/job/job_file.hpp"
#include "runtime/os/host.hpp"

namespace troupe::report {

Publisher::Publisher(const RunFolder& folder, job::Job job, SchedulerInfo scheduler)
    : files_(folder.files()),
      job_(std::move(job)),
      scheduler_(std::move(scheduler)),
      metrics_(files_.metrics(), os::OutputFile::Mode::append),
      console_(files_.logs() / "scheduler.log") {
  os::replace_file(files_.job(), job::to_toml(job_));
  os::replace_file(files_.members(), members_document(scheduler_, planned_));
}

void Publisher::publish(const std::deque<events::Event>& events) {
  std::string lines;
  for (const events::Event& event : events) {
    std::visit([this](const auto& one) { on(one); }, event);
    lines += metrics_line(event, os::unix_time());
  }
  metrics_.write(lines);
}

void Publisher::on(const events::Planned& planned) {
  planned_ = planned;
  job::Job as_run = job_;
  as_run.train.micro_batch = planned.plan.micro_batch;
  as_run.cluster.threads = planned.plan.threads;
  os::replace_file(files_.job(), job::to_toml(as_run));
  os::replace_file(files_.members(), members_document(scheduler_, planned));
  console_.show(planned);
}

void Publisher::on(const events::Ended& ended) {
  if (ended.status == ExitStatus::done) {
    publish_model();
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
  os::publish(files_.model_part(planned_.generation, 0), files_.model());
}

}  // namespace troupe::report
