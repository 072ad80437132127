#include "runtime/job/observing.hpp"

#include <algorithm>

#include "messages/text.hpp"
#include "runtime/job/validate.hpp"
#include "runtime/os/endpoint.hpp"

namespace troupe::job {
namespace {

void validate_report(const Job& job) {
  const Report& report = job.report;
  if (!report.labels.empty() && report.labels.size() != report.fetch.size()) {
    throw job.error_at("report.labels",
                       concat("lists ", counted(std::ssize(report.labels), "label"), " for the ",
                              counted(std::ssize(report.fetch), "tensor"), " of report.fetch"));
  }
  const std::vector<std::int64_t>& range = report.trace;
  if (range.size() > 2 || (!range.empty() && range.front() > range.back())) {
    throw job.error_at("report.trace", "must be the first and the last step, as in [100, 110]");
  }
  try {
    if (!report.http.empty()) os::Endpoint::parse("", report.http);
  } catch (const InputError& cause) {
    throw job.error_at("report.http", cause.what());
  }
}

void validate_dump(const Job& job) {
  constexpr std::int64_t most_files_a_worker = 256;
  const Dump& dump = job.dump;
  if (!dump.name.empty() && !is_plain_name(dump.name)) {
    throw job.error_at("dump.name", quote(dump.name) + not_a_plain_name);
  }
  if (dump.files > most_files_a_worker * job.cluster.workers) {
    throw job.error_at("dump.files", concat("must be at most ", most_files_a_worker,
                                            " for each worker, not ", dump.files));
  }
}

void validate_losses(const Job& job) {
  const std::vector<NamedLoss>& losses = job.train.losses;
  for (std::size_t index = 0; index < losses.size(); ++index) {
    const std::string key = concat("train.losses[", index, "].name");
    const std::string& name = losses[index].name;
    if (!is_plain_name(name)) throw job.error_at(key, quote(name) + not_a_plain_name);
    if (std::ranges::count(losses, name, &NamedLoss::name) > 1) {
      throw job.error_at(key, quote(name) + " names two losses");
    }
  }
}

}  // namespace

void settle_inference(Job& job, std::vector<std::string>& notices) {
  Train& train = job.train;
  if (!train.infer) return;
  if (train.steps || train.epochs > 1) {
    notices.emplace_back(
        "train.epochs and train.steps are ignored: train.infer makes one pass over data.train");
  }
  if (job.checkpoint.from.empty() && job.model.init.empty() && job.model.path.empty() &&
      job.model.plugin.empty()) {
    notices.emplace_back("train.infer has no trained weights; give checkpoint.from or model.init");
  }
  train.epochs = 1;
  train.steps.reset();
  train.eval_every.reset();
  train.patience.reset();
  train.average_every = 1;
  train.average = Average::gradients;
  job.data.shuffle = false;
  job.data.drop_last.reset();
  job.checkpoint.best.clear();
}

void validate_observing(const Job& job) {
  validate_report(job);
  validate_dump(job);
  validate_losses(job);
}

}  // namespace troupe::job
