#include "runtime/job/schema.hpp"

#include <algorithm>

#include "runtime/job/schema_parts.hpp"

namespace troupe::job {
namespace {

using namespace schema;

/// The class of a key that is free to change, except where the same bits are promised.
KeyClass shapes_bits(const Train& train) { return train.reproducible ? identity : placement; }

void take_default_sizes(Model& model) {
  if (model.kind == "resnet") model.width = 64;
  if (model.kind != "gpt2" || !model.path.empty()) return;
  // The smallest published GPT-2.
  model.layers = 12;
  model.heads = 12;
  model.width = 768;
  model.context = 1024;
}

std::vector<Key> model_keys(Model& model, Train& train) {
  const Condition mlp{"model.kind", {"mlp"}};
  const Condition resnet{"model.kind", {"resnet"}};
  const Condition gpt2{"model.kind", {"gpt2"}};
  const Condition wide_deep{"model.kind", {"wide_deep"}};
  const Condition data_norm{"model.normalize", {"data_norm"}};
  return {
      {.name = "model.kind",
       .key_class = identity,
       .slot = &model.kind,
       .required = true,
       .once_read =
           [&] {
             if (model.kind == "wide_deep") train.loss = "binary_cross_entropy";
           }},
      {"model.plugin", placement, &model.plugin},
      {.name = "model.path",
       .key_class = placement,
       .slot = &model.path,
       .only_with = {"model.kind", {"gpt2", "torchscript"}},
       .once_read = [&model] { take_default_sizes(model); }},
      required({"model.sizes", identity, &model.sizes, size, mlp}),
      {"model.dropout",
       identity,
       &model.dropout,
       fraction,
       {"model.kind", {"mlp", "gpt2", "wide_deep"}}},
      {"model.depth", identity, &model.depth, size, resnet},
      {"model.width", identity, &model.width, {1, 65'536}, {"model.kind", {"resnet", "gpt2"}}},
      {"model.channels", identity, &model.channels, size, resnet},
      {"model.classes", identity, &model.classes, size, resnet},
      {"model.layers", identity, &model.layers, {1, 4096}, gpt2},
      {"model.heads", identity, &model.heads, {1, 4096}, gpt2},
      {"model.context", identity, &model.context, {1, 1e7}},
      {"model.vocabulary", identity, &model.vocabulary, {1, 1e7}, gpt2},
      {"model.embedding", identity, &model.embedding, {1, 4096}, wide_deep},
      {"model.hidden", identity, &model.hidden, {1, 65'536}, wide_deep},
      {"model.normalize", identity, choice(model.normalize, {"standard", "data_norm", "none"}), any,
       wide_deep},
      {"model.norm_decay", tunable, &model.norm_decay, {0, 1, true}, data_norm},
      {"model.norm_eps", tunable, &model.norm_eps, positive, data_norm},
      {"model.norm_scale", tunable, &model.norm_scale, any, data_norm},
      {"model.init", placement, &model.init},
      {"model.reinit", identity, &model.reinit},
      {"model.freeze", identity, &model.freeze},
      {"model.options", identity, FreeTable{&model.options}},
  };
}

std::vector<Key> report_keys(Report& report, Dump& dump) {
  return {
      {"report.fetch", tunable, &report.fetch},
      {"report.labels", tunable, &report.labels},
      {"report.every", tunable, &report.every, step_count},
      {"report.debug", tunable, &report.debug},
      {"report.check_nan", tunable, &report.check_nan},
      {"report.tensorboard", tunable, &report.tensorboard},
      {"report.trace", tunable, &report.trace, step_count},
      {"report.http", placement, &report.http},
      {"dump.fields", tunable, &dump.fields},
      {"dump.parameters", tunable, &dump.parameters},
      {"dump.every", tunable, &dump.every, step_count},
      {"dump.simple", tunable, &dump.simple},
      {"dump.path", placement, &dump.path},
      {"dump.name", placement, &dump.name},
      {"dump.files", placement, &dump.files, worker_count},
      {"dump.converter", tunable, Words{&dump.converter}},
      {"dump.one_in", tunable, &dump.one_in, size},
      {"dump.sampling", tunable, choice(dump.sampling, {"random", "hash"})},
  };
}

std::vector<Key> sample_keys(Sample& sample) {
  const Condition gpt2{"model.kind", {"gpt2"}};
  return {
      {"sample.prompt", tunable, &sample.prompt, any, gpt2},
      {"sample.length", tunable, &sample.length, {0, 1e5}, gpt2},
      {"sample.temperature", tunable, &sample.temperature, any, gpt2},
  };
}

std::vector<Key> train_keys(Train& train) {
  const Condition averages_weights{"train.average", {"weights"}};
  const Condition geo{"train.mode", {"geo"}};
  return {
      {"train.trainer", identity,
       choice(train.trainer, {trainer_names.begin(), trainer_names.end()})},
      {"train.mode",
       tunable,
       choice(train.mode, {mode_names.begin(), mode_names.end()}),
       any,
       {"train.trainer", {"parameter_server"}}},
      {"train.geo_steps", tunable, &train.geo_steps, size, geo},
      {"train.geo_rows", tunable, &train.geo_rows, size, geo},
      {"train.pass_steps", tunable, &train.pass_steps, size, {"train.trainer", {"device_cache"}}},
      {"train.infer", identity, &train.infer},
      {"train.epochs", tunable, &train.epochs, size},
      {"train.steps", tunable, &train.steps, step_count},
      {"train.batch", identity, &train.batch, size},
      {"train.micro_batch", shapes_bits(train), &train.micro_batch, size},
      {"train.loss", identity, &train.loss},
      {"train.losses", identity, &train.losses},
      {"train.class_axis", tunable, &train.class_axis, {-64, 64}},
      {"train.hooks", tunable, &train.hooks},
      {"train.clip_norm", tunable, &train.clip_norm, positive},
      {"train.precision", tunable, choice(train.precision, {"float32", "bfloat16", "tf32"})},
      {"train.eval_every", tunable, &train.eval_every, step_count},
      {"train.non_finite", tunable, choice(train.non_finite, {"fail", "skip"})},
      {"train.average", identity, choice(train.average, {"gradients", "weights"})},
      {"train.average_every", tunable, &train.average_every, step_count, averages_weights},
      {"train.wire", tunable, choice(train.wire, {wire_names.begin(), wire_names.end()})},
      {"train.reproducible", identity, &train.reproducible},
      {"train.patience", tunable, &train.patience, size},
      {"train.min_delta", tunable, &train.min_delta},
  };
}

std::vector<Key> outer_keys(Outer& outer) {
  std::vector<Key> keys = {
      {"outer.lr", tunable, &outer.lr, positive},
      {"outer.momentum", tunable, &outer.momentum, fraction},
      {"outer.nesterov", tunable, &outer.nesterov},
      {"outer.fragments", tunable, &outer.fragments, {1, 4096}},
      {"outer.overlap", tunable, &outer.overlap, {0, step_count.high}},
      {"outer.wire", tunable, choice(outer.wire, {wire_names.begin(), wire_names.end()})},
  };
  for (Key& key : keys) key.only_with = {"train.average", {"weights"}};
  return keys;
}

std::vector<Key> option_keys(OptimizerOptions& options, const std::string& prefix) {
  const Condition sgd{"optimizer.kind", {"sgd"}};
  const Condition adam{"optimizer.kind", {"adam", "adamw"}};
  const Condition adagrad{"optimizer.kind", {"adagrad"}};
  const Condition adaptive{"optimizer.kind", {"adam", "adamw", "adagrad"}};
  return {
      {prefix + "lr", tunable, &options.lr},
      {prefix + "weight_decay", tunable, &options.weight_decay},
      {prefix + "maximize", tunable, &options.maximize},
      {prefix + "momentum", tunable, &options.momentum, any, sgd},
      {prefix + "dampening", tunable, &options.dampening, any, sgd},
      {prefix + "nesterov", tunable, &options.nesterov, any, sgd},
      {prefix + "betas", tunable, &options.betas, fraction, adam},
      {prefix + "amsgrad", tunable, &options.amsgrad, any, adam},
      {prefix + "eps", tunable, &options.eps, any, adaptive},
      {prefix + "lr_decay", tunable, &options.lr_decay, any, adagrad},
      {prefix + "initial_accumulator_value", tunable, &options.initial_accumulator_value, any,
       adagrad},
  };
}

void take_pytorch_defaults(Optimizer& optimizer) {
  if (optimizer.kind == OptimizerKind::adamw) optimizer.options.weight_decay = 1e-2;
  if (optimizer.kind == OptimizerKind::adagrad) optimizer.options = {.lr = 1e-2, .eps = 1e-10};
}

std::vector<Key> optimizer_keys(Optimizer& optimizer) {
  const Condition stepped{"optimizer.schedule", {"step"}};
  std::vector<Key> keys = {{.name = "optimizer.kind",
                            .key_class = identity,
                            .slot = choice(optimizer.kind, {"sgd", "adam", "adamw", "adagrad"}),
                            .once_read = [&optimizer] { take_pytorch_defaults(optimizer); }}};
  append(keys, option_keys(optimizer.options, "optimizer."));
  append(keys,
         {
             {"optimizer.groups", tunable, &optimizer.groups},
             {"optimizer.schedule", tunable,
              choice(optimizer.schedule, {"constant", "linear", "cosine", "step"})},
             {"optimizer.warmup_steps", tunable, &optimizer.warmup_steps, {0, step_count.high}},
             {"optimizer.min_lr", tunable, &optimizer.min_lr},
             required({"optimizer.step_size", tunable, &optimizer.step_size, step_count, stepped}),
             {"optimizer.gamma", tunable, &optimizer.gamma, positive, stepped},
         });
  return keys;
}

std::vector<Key> cluster_keys(Cluster& cluster, const Train& train) {
  const Condition has_servers = unless_trainer_is({Trainer::collective, Trainer::hogwild});
  return {
      {"cluster.workers", placement, &cluster.workers, worker_count},
      {"cluster.cpu_workers", placement, &cluster.cpu_workers, worker_count},
      {"cluster.stages", placement, &cluster.stages, {1, 1024}},
      {"cluster.schedule", placement,
       choice(cluster.schedule, {schedule_names.begin(), schedule_names.end()})},
      {"cluster.chunks", placement, &cluster.chunks, {1, 64}},
      {"cluster.net_map", placement, &cluster.net_map, size},
      {"cluster.balance", placement, choice(cluster.balance, {"time", "parameters"})},
      {"cluster.recompute", placement, &cluster.recompute},
      {"cluster.shards", shapes_bits(train), &cluster.shards, worker_count},
      {.name = "cluster.partition",
       .key_class = placement,
       .slot = choice(cluster.partition, {"none", "optimizer", "parameters"}),
       .once_read = [&] { cluster.parity = cluster.partition != Partitioned::none; }},
      {"cluster.parity", placement, &cluster.parity},
      {.name = "cluster.threads",
       .key_class = shapes_bits(train),
       .slot = &cluster.threads,
       .range = {1, 1024},
       .once_read =
           [&] {
             if (train.reproducible && !cluster.threads) cluster.threads = 1;
           }},
      {"cluster.device", placement, &cluster.device},
      {"cluster.transport", placement, choice(cluster.transport, {"auto", "shm", "gloo", "nccl"})},
      {"cluster.rings", placement, &cluster.rings, {1, 32}},
      {"cluster.bucket_bytes", placement, &cluster.bucket_bytes, {1, 1e12}},
      {"cluster.check_collectives", placement, &cluster.check_collectives},
      {"cluster.lease", placement, &cluster.lease, seconds},
      {"cluster.timeout", placement, &cluster.timeout, seconds},
      {"cluster.spares", placement, &cluster.spares, {0, worker_count.high}},
      {"cluster.max_restarts", placement, &cluster.max_restarts, {0, 1e6}},
      {"cluster.hosts", placement, &cluster.hosts},
      {"cluster.samplers", placement, &cluster.samplers, {0, 1024}},
      {"cluster.interface", placement, &cluster.interface},
      {"cluster.encrypt", placement, &cluster.encrypt},
      {"cluster.ports", placement, &cluster.ports, {1, 65'535}},
      {"cluster.servers", placement, &cluster.servers, {0, 1024}, has_servers},
      {"cluster.shared_servers", placement, &cluster.shared_servers, any, has_servers},
      {"cluster.group", placement, &cluster.group, any, has_servers},
      {"cluster.stage", placement, &cluster.stage, any, {"train.trainer", {"hetero_pipeline"}}},
      {"cluster.roles", placement, &cluster.roles, {0, 1024}},
  };
}

std::vector<Key> checkpoint_keys(Checkpoint& checkpoint) {
  return {
      {"checkpoint.every", tunable, &checkpoint.every, step_count},
      {"checkpoint.keep", tunable, &checkpoint.keep, {1, 1e6}},
      {"checkpoint.best", tunable, &checkpoint.best},
      {"checkpoint.goal", tunable, choice(checkpoint.goal, {"auto", "min", "max"})},
      {"checkpoint.grace", tunable, &checkpoint.grace, seconds},
      {"checkpoint.from", placement, &checkpoint.from},
  };
}

}  // namespace

std::vector<Key> keys_of(Job& job) {
  std::vector<Key> keys = {
      {"format", placement, &job.format, {1, 1}},
      {"seed", identity, &job.seed},
      {"output", placement, &job.output},
  };
  append(keys, model_keys(job.model, job.train));
  append(keys, data_keys(job.data));
  append(keys, train_keys(job.train));
  append(keys, optimizer_keys(job.optimizer));
  append(keys, outer_keys(job.outer));
  append(keys, cluster_keys(job.cluster, job.train));
  append(keys, checkpoint_keys(job.checkpoint));
  append(keys, sample_keys(job.sample));
  append(keys, table_keys(job));
  append(keys, report_keys(job.report, job.dump));
  return keys;
}

Condition schema::unless_trainer_is(std::initializer_list<Trainer> trainers) {
  Condition condition{"train.trainer"};
  for (std::size_t index = 0; index < trainer_names.size(); ++index) {
    if (std::ranges::count(trainers, static_cast<Trainer>(index)) > 0) continue;
    condition.values.emplace_back(trainer_names[index]);
  }
  return condition;
}

std::vector<Key> keys_of(NamedLoss& loss, const std::string& prefix) {
  return {required({prefix + "name", identity, &loss.name}),
          required({prefix + "kind", identity, &loss.kind}),
          {prefix + "weight", identity, &loss.weight},
          {prefix + "output", identity, &loss.output},
          {prefix + "target", identity, &loss.target}};
}

std::vector<Key> keys_of(ParameterGroup& group, const std::string& prefix) {
  std::vector<Key> keys = {required({prefix + "match", tunable, &group.match})};
  append(keys, option_keys(group.options, prefix));
  return keys;
}

std::string value_for(const Condition& condition, const std::vector<Key>& keys) {
  const auto key = std::ranges::find(keys, condition.key, &Key::name);
  ensure(key != keys.end(), "a condition names a key");
  if (const auto* named = std::get_if<Choice>(&key->slot)) return named->names[named->get()];
  return *std::get<std::string*>(key->slot);
}

bool holds(const Condition& condition, const std::vector<Key>& keys) {
  return condition.key.empty() ||
         std::ranges::count(condition.values, value_for(condition, keys)) > 0;
}

}  // namespace troupe::job
