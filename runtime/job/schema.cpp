#include "runtime/job/schema.hpp"

#include <algorithm>

namespace troupe::job {
namespace {

constexpr auto identity = KeyClass::identity;
constexpr auto tunable = KeyClass::tunable;
constexpr auto placement = KeyClass::placement;

constexpr Range any{};
constexpr Range positive{.above_low = true};
constexpr Range fraction{.high = 1, .below_high = true};
constexpr Range step_count{1, 1e12};
constexpr Range size{1, 1e9};
constexpr Range worker_count{1, 100'000};
constexpr Range seconds{0.1, 1e7};

/// The class of a key that is free to change, except where the same bits are promised.
KeyClass shapes_bits(const Train& train) { return train.reproducible ? identity : placement; }

template <class Enum>
Choice choice(Enum& value, std::vector<std::string> names) {
  return {std::move(names), [&value] { return static_cast<std::size_t>(value); },
          [&value](std::size_t index) { value = static_cast<Enum>(index); }};
}

Key required(Key key) {
  key.required = true;
  return key;
}

void append(std::vector<Key>& keys, const std::vector<Key>& more) {
  keys.insert(keys.end(), more.begin(), more.end());
}

void take_default_sizes(Model& model) {
  if (model.kind == "resnet") model.width = 64;
  if (model.kind != "gpt2" || !model.path.empty()) return;
  // The smallest published GPT-2.
  model.layers = 12;
  model.heads = 12;
  model.width = 768;
  model.context = 1024;
}

std::vector<Key> model_keys(Model& model) {
  const Condition mlp{"model.kind", {"mlp"}};
  const Condition resnet{"model.kind", {"resnet"}};
  const Condition gpt2{"model.kind", {"gpt2"}};
  return {
      required({"model.kind", identity, &model.kind}),
      {.name = "model.path",
       .key_class = placement,
       .slot = &model.path,
       .only_with = gpt2,
       .once_read = [&model] { take_default_sizes(model); }},
      required({"model.sizes", identity, &model.sizes, size, mlp}),
      {"model.dropout", identity, &model.dropout, fraction, {"model.kind", {"mlp", "gpt2"}}},
      {"model.depth", identity, &model.depth, size, resnet},
      {"model.width", identity, &model.width, {1, 65'536}, {"model.kind", {"resnet", "gpt2"}}},
      {"model.channels", identity, &model.channels, size, resnet},
      {"model.classes", identity, &model.classes, size, resnet},
      {"model.layers", identity, &model.layers, {1, 4096}, gpt2},
      {"model.heads", identity, &model.heads, {1, 4096}, gpt2},
      {"model.context", identity, &model.context, {1, 1e7}},
      {"model.vocabulary", identity, &model.vocabulary, {1, 1e7}, gpt2},
      {"model.init", placement, &model.init},
      {"model.reinit", identity, &model.reinit},
      {"model.freeze", identity, &model.freeze},
      {"model.options", identity, FreeTable{&model.options}},
  };
}

std::vector<Key> data_keys(Data& data) {
  const Condition text{"data.kind", {"text"}};
  return {
      required({"data.kind", identity, &data.kind}),
      {"data.train", placement, &data.train},
      {"data.test", placement, &data.test},
      {"data.shuffle", identity, &data.shuffle},
      {"data.format", identity, choice(data.format, {"auto", "utf8", "uint16"}), any, text},
      {"data.tokenizer", identity, choice(data.tokenizer, {"auto", "characters", "bytes", "bpe"}),
       any, text},
      {"data.tokenizer_path", placement, &data.tokenizer_path, any, text},
      {"data.validation", identity, &data.validation, fraction, text},
      {"data.stride", identity, &data.stride, size, text},
      {"data.options", identity, FreeTable{&data.options}},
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
  return {
      {"train.trainer", identity, choice(train.trainer, {"collective"})},
      {"train.epochs", tunable, &train.epochs, size},
      {"train.steps", tunable, &train.steps, step_count},
      {"train.batch", identity, &train.batch, size},
      {"train.micro_batch", shapes_bits(train), &train.micro_batch, size},
      {"train.loss", identity, &train.loss},
      {"train.clip_norm", tunable, &train.clip_norm, positive},
      {"train.precision", tunable, choice(train.precision, {"float32", "bfloat16"})},
      {"train.eval_every", tunable, &train.eval_every, step_count},
      {"train.non_finite", tunable, choice(train.non_finite, {"fail", "skip"})},
      {"train.average", identity, choice(train.average, {"gradients", "weights"})},
      {"train.average_every", tunable, &train.average_every, step_count, averages_weights},
      {"train.reproducible", identity, &train.reproducible},
      {"train.patience", tunable, &train.patience, size},
      {"train.min_delta", tunable, &train.min_delta},
  };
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
  return {
      {"cluster.workers", placement, &cluster.workers, worker_count},
      {"cluster.stages", placement, &cluster.stages, {1, 1024}},
      {"cluster.schedule", placement,
       choice(cluster.schedule, {schedule_names.begin(), schedule_names.end()})},
      {"cluster.chunks", placement, &cluster.chunks, {1, 64}},
      {"cluster.net_map", placement, &cluster.net_map, size},
      {"cluster.balance", placement, choice(cluster.balance, {"time", "parameters"})},
      {"cluster.recompute", placement, &cluster.recompute},
      {"cluster.shards", shapes_bits(train), &cluster.shards, worker_count},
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
  append(keys, model_keys(job.model));
  append(keys, data_keys(job.data));
  append(keys, train_keys(job.train));
  append(keys, optimizer_keys(job.optimizer));
  append(keys, cluster_keys(job.cluster, job.train));
  append(keys, checkpoint_keys(job.checkpoint));
  append(keys, sample_keys(job.sample));
  return keys;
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
