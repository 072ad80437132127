#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "runtime/loop/loops.hpp"
#include "runtime/loop/session.hpp"
#include "runtime/models/user_error.hpp"
#include "runtime/training/sampling.hpp"

namespace troupe::loop {
namespace {

/// A loop has no epochs, so it gets one that does not end.
constexpr std::int64_t endless_samples = std::int64_t{1} << 53;

/// These would be ignored.
void refuse_keys(const job::Job& job) {
  const job::Train& train = job.train;
  const auto refuse_if = [&](bool is_set, const std::string& key) {
    if (is_set) throw job.error_at(key, "does not go with a loop of your own");
  };
  if (train.epochs) throw job.error_at("train.epochs", "a loop has none; give train.steps");
  refuse_if(train.uses_tables(), "train.trainer");
  refuse_if(train.average == job::Average::weights, "train.average");
  refuse_if(train.reproducible, "train.reproducible");
  refuse_if(train.micro_batch.has_value(), "train.micro_batch");
  refuse_if(train.precision != job::Precision::float32, "train.precision");
  refuse_if(train.loss != job::Train{}.loss, "train.loss");
  refuse_if(!train.losses.empty(), "train.losses");
  refuse_if(train.infer, "train.infer");
  refuse_if(train.eval_every.has_value(), "train.eval_every");
  refuse_if(train.patience.has_value(), "train.patience");
  refuse_if(!job.checkpoint.best.empty(), "checkpoint.best");
  refuse_if(!job.model.init.empty(), "model.init");
  refuse_if(!job.model.reinit.empty(), "model.reinit");
  refuse_if(!job.model.freeze.empty(), "model.freeze");
  refuse_if(!job.data.shuffle, "data.shuffle");
  refuse_if(job.optimizer.kind != job::Optimizer{}.kind, "optimizer.kind");
  refuse_if(job.optimizer.options.momentum != 0, "optimizer.momentum");
  refuse_if(job.optimizer.options.weight_decay != 0, "optimizer.weight_decay");
  refuse_if(!job.optimizer.groups.empty(), "optimizer.groups");
  refuse_if(job.cluster.stages > 1, "cluster.stages");
  refuse_if(job.cluster.shards > 1, "cluster.shards");
  refuse_if(job.cluster.recompute, "cluster.recompute");
  refuse_if(job.cluster.samplers > 0, "cluster.samplers");
  refuse_if(!job.report.fetch.empty(), "report.fetch");
  refuse_if(!job.report.check_nan.empty(), "report.check_nan");
  refuse_if(job.report.debug, "report.debug");
  refuse_if(!job.report.trace.empty(), "report.trace");
  refuse_if(!job.dump.fields.empty(), "dump.fields");
  refuse_if(!job.dump.parameters.empty(), "dump.parameters");
}

}  // namespace

job::Facts inspect(const job::Job& job) {
  refuse_keys(job);
  std::optional<Session> session;
  try {
    session.emplace(job, at::kCPU);
  } catch (const models::UserError& error) {
    throw job.error_at("model.kind", concat("before its first step, ", error.what()));
  }
  job::Facts facts{.train_samples = endless_samples - endless_samples % job.train.batch,
                   .files = job::fingerprints_of(job)};
  facts.data = training::describe_files(facts.files);
  const std::string prefix = checkpoint::model_key("");
  for (const auto& [key, tensor] : session->kept().tensors()) {
    if (key.starts_with(prefix)) facts.shapes[key.substr(prefix.size())] = tensor.sizes().vec();
  }
  for (const at::Tensor& parameter : session->kept().trained()) {
    facts.parameters += parameter.numel();
  }
  facts.layers = {{job.model.kind, {{job.model.kind, facts.parameters}}}};
  return facts;
}

}  // namespace troupe::loop
