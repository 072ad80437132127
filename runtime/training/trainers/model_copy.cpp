#include "runtime/training/trainers/model_copy.hpp"

#include <cmath>

#include <ATen/TensorOperators.h>

#include "runtime/os/host.hpp"
#include "runtime/training/compute/watching.hpp"
#include "runtime/training/state/flat.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::training {
namespace {

/// A plan in which rank 0 has that stage's chunks, or all layers as one.
WorkerPlan plan_for(const TableContext& context, std::optional<int> stage) {
  if (!stage) return {.net_map = {{0, static_cast<int>(context.materials.model.layers.size())}}};
  WorkerPlan plan;
  const Split& split = context.plan.split;
  int first_layer = 0;
  for (const int layers : split.layers) {
    const int owner = static_cast<int>(plan.net_map.size() % split.workers.size());
    plan.net_map.push_back({first_layer, layers, owner, owner == *stage ? 0 : -1});
    first_layer += layers;
  }
  return plan;
}

bool is_copied_to(const job::Copy& copy, const std::string& name) {
  return std::ranges::count(copy.dense.to, name) + std::ranges::count(copy.tensors.to, name) > 0;
}

}  // namespace

ModelCopy::ModelCopy(const TableContext& context, tables::Client& client, std::optional<int> stage)
    : context_(context),
      network_(context.materials.model, plan_for(context, stage),
               {.precision = context.job.train.precision}, context.device),
      weights_(network_.state(), context.job),
      idle_(context.groups.device()) {
  models::State& state = network_.state();
  std::int64_t size = trained().layout.size;
  for (const models::Variable& buffer : state.buffers())
    size += buffer.is_summed ? buffer.value.numel() : 0;
  gradients_ = flat_zeros(size, trained().options);

  const std::vector<at::Tensor> parts = trained().parts_of(gradients_);
  for (std::size_t index = 0; index < parts.size(); ++index)
    trained().parameters[index]->gradient = parts[index];
  for (models::Parameter& parameter : state.parameters())
    held_.push_back(
        {index_of(context.inventory.dense, parameter.name), &parameter, parameter.gradient});
  std::int64_t free = trained().layout.size;
  for (models::Variable& buffer : state.buffers()) {
    Held& own = held_.emplace_back(Held{index_of(context.inventory.dense, buffer.name), &buffer});
    if (!buffer.is_summed) continue;
    own.gradient = gradients_.narrow(0, free, buffer.value.numel()).view(buffer.shape);
    free += buffer.value.numel();
  }

  for (const Held& own : held_) {
    pull(client, {own.table});  // one by one, which takes the least memory
    if (std::ranges::binary_search(context.inventory.followed, own.table))
      followed_.push_back(own.table);
  }
  // Reading a value back waits for all that a GPU has been given.
  probe_.emplace(context.watcher, variables_of(context.job, state, trained(), gradients_), [this] {
    if (!context_.device.is_cpu()) gradients_.new_zeros({}).item();
  });
  idle_.restart();
}

void ModelCopy::take(const std::vector<std::size_t>& wanted,
                     const std::vector<tables::Pulled>& answers) {
  tables::Floats joined;
  auto own = held_.begin();
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    own = std::ranges::find(own, held_.end(), wanted[index], &Held::table);
    ensure(own != held_.end(), "a copy pulls its own tables, in its own order");
    joined.clear();
    for (const tables::Pulled& answer : answers) {
      const tables::Floats& part = answer.dense.at(index);
      joined.insert(joined.end(), part.begin(), part.end());
    }
    ensure(std::ssize(joined) == context_.inventory.dense[own->table].size,
           "a table is of its variable's size");
    overwrite(own->variable->value, joined.data());
  }
}

void ModelCopy::pull(tables::Client& client, const std::vector<std::size_t>& wanted) {
  take(wanted, client.ask_all(tables::Pull{wanted}));
}

void ModelCopy::store_buffers(tables::Client& client) const {
  if (passes_ == 0 || context_.job.train.infer) return;
  for (const Held& own : std::span(held_).subspan(network_.state().parameters().size())) {
    if (own.variable->is_summed || is_copied_to(context_.job.copy, own.variable->name)) continue;
    client.write_dense(own.table, context_.inventory.dense[own.table],
                       {floats_of(own.variable->value)});
  }
}

void ModelCopy::begin_pass(const Pass& pass, const NamedTensors* samples) {
  probe_->begin_pass({context_.slice_of(pass.step, pass.micro_batch), context_.shuffle_seed(),
                      samples, pass.micro_batch == 0});
}

StepReport ModelCopy::report(const Vote& vote, const Losses& losses, Step step,
                             StepOutcome outcome) {
  StepReport report = worker::report_of(vote, step, outcome, os::unix_time());
  report.losses = totals_of(context_.job, losses);
  report.idle_share = idle_.share();
  idle_.restart();
  return report;
}

void ModelCopy::forward(ChunkPass& chunk, const Delivery& inputs) {
  chunk.pass.probe = &*probe_;
  if (chunk.pass.chunk == 0) probe_->see_lookups(inputs.tensors);
  chunk.forward(network_, inputs);
  ++passes_;
  for (std::size_t index = 0; index < held_.size(); ++index) {
    const at::Tensor fresh = std::exchange(held_[index].variable->additions, {});
    if (!fresh.defined()) continue;
    at::Tensor& sum = additions_[index];
    sum = sum.defined() ? sum + fresh.detach() : fresh.detach();
  }
}

RoundTrip ModelCopy::score(ChunkPass& chunk, const NamedTensors& targets) {
  const models::Tally loss = chunk.score(*context_.materials.loss, targets);
  probe_->see_loss(loss);
  return {{loss.sum.item<double>(), loss.count.item<std::int64_t>()}, {}, losses_in(loss)};
}

void ModelCopy::backward(ChunkPass& chunk, const std::optional<NamedTensors>& gradients) {
  const auto lap = probe_->time(watch::Work::backward);
  chunk.backward(context_.job, gradients);
}

RoundTrip ModelCopy::train(const Feed& feed, const Pass& pass) {
  ChunkPass chunk{pass};
  forward(chunk, feed.inputs);
  RoundTrip trip = score(chunk, feed.targets);
  backward(chunk);
  trip.input_gradients = std::move(chunk.input_gradients);
  return trip;
}

void ModelCopy::finish() {
  const auto lap = probe_->time(watch::Work::backward);
  auto own = held_.begin();
  for (models::Parameter& parameter : network_.state().parameters()) {
    parameter.collect_gradient();
    own++->has_gradient = std::exchange(parameter.has_gradient, false);
  }
  for (; own != held_.end(); ++own) {
    const auto added = additions_.extract(own - held_.begin());
    own->has_gradient = !added.empty();
    if (own->has_gradient) own->gradient.copy_(added.mapped());
  }
  for (const Held& one : held_) {
    if (one.gradient.defined() && !one.has_gradient) one.gradient.zero_();
  }
}

double ModelCopy::gradient_norm() const {
  const at::Tensor trained = part_of(gradients_, {0, weights_.trained().layout.size});
  return std::sqrt(squared_norm_of(trained));
}

std::vector<tables::Gradients> ModelCopy::gradients_by_server(std::size_t servers) const {
  const at::Tensor on_host = gradients_.cpu();
  std::vector<tables::Gradients> parts(servers);
  for (const Held& own : held_) {
    if (!own.has_gradient) continue;
    const float* values = on_host.const_data_ptr<float>() + own.gradient.storage_offset();
    for (std::size_t server = 0; server < servers; ++server) {
      const plan::Span part = context_.inventory.dense[own.table].part_on(
          static_cast<int>(server), static_cast<int>(servers));
      parts[server].dense.push_back({own.table, {values + part.begin, values + part.end}});
    }
  }
  return parts;
}

Pass pass_of(const TableContext& context, Step step, std::int64_t micro_batch) {
  return {!context.job.train.infer, static_cast<std::uint64_t>(context.job.seed), step,
          micro_batch};
}

}  // namespace troupe::training
