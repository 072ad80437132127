#include "runtime/trainers/lane.hpp"

#include <cmath>

#include <ATen/TensorOperators.h>

#include "runtime/control/step_runner.hpp"
#include "runtime/engine/flat.hpp"
#include "runtime/engine/input_gradients.hpp"
#include "runtime/engine/watching.hpp"
#include "runtime/models/backward.hpp"
#include "runtime/os/host.hpp"

namespace troupe::trainers {
namespace {

/// A plan in which rank 0 has that stage's chunks, or all layers as one.
WorkerPlan plan_for(const Workshop& shop, std::optional<int> stage) {
  if (!stage) return {.net_map = {{0, static_cast<int>(shop.materials.model.layers.size())}}};
  WorkerPlan plan;
  const Split& split = shop.plan.split;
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

Lane::Lane(const Workshop& shop, tables::Client& client, std::optional<int> stage)
    : shop_(shop),
      network_(shop.materials.model, plan_for(shop, stage), {.precision = shop.job.train.precision},
               shop.device),
      weights_(network_.state(), shop.job.model, shop.device),
      idle_(shop.groups.device()) {
  models::State& state = network_.state();
  std::int64_t size = weights_.layout().size;
  for (const models::Variable& buffer : state.buffers())
    size += buffer.is_summed ? buffer.value.numel() : 0;
  gradients_ = engine::flat_zeros(size, weights_.trained_values().options());

  const std::vector<at::Tensor> parts = weights_.like_trained(gradients_);
  for (std::size_t index = 0; index < parts.size(); ++index)
    weights_.trained()[index]->gradient = parts[index];
  for (models::Parameter& parameter : state.parameters())
    held_.push_back(
        {index_of(shop.inventory.dense, parameter.name), &parameter, parameter.gradient});
  std::int64_t free = weights_.layout().size;
  for (models::Variable& buffer : state.buffers()) {
    Held& own = held_.emplace_back(Held{index_of(shop.inventory.dense, buffer.name), &buffer});
    if (!buffer.is_summed) continue;
    own.gradient = gradients_.narrow(0, free, buffer.value.numel()).view(buffer.shape);
    free += buffer.value.numel();
  }

  for (const Held& own : held_) {
    pull(client, {own.table});  // one by one, which takes the least memory
    if (std::ranges::binary_search(shop.inventory.followed, own.table))
      followed_.push_back(own.table);
  }
  // Reading a value back waits for all that a GPU has been given.
  probe_.emplace(shop.watcher, engine::variables_of(shop.job, state, weights_, gradients_), [this] {
    if (!shop_.device.is_cpu()) gradients_.new_zeros({}).item();
  });
  idle_.restart();
}

void Lane::take(const std::vector<std::size_t>& wanted,
                const std::vector<tables::Pulled>& answers) {
  tables::Floats joined;
  auto own = held_.begin();
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    own = std::ranges::find(own, held_.end(), wanted[index], &Held::table);
    ensure(own != held_.end(), "a lane pulls its own tables, in its own order");
    joined.clear();
    for (const tables::Pulled& answer : answers) {
      const tables::Floats& part = answer.dense.at(index);
      joined.insert(joined.end(), part.begin(), part.end());
    }
    ensure(std::ssize(joined) == shop_.inventory.dense[own->table].size,
           "a table is of its variable's size");
    overwrite(own->variable->value, joined.data());
  }
}

void Lane::pull(tables::Client& client, const std::vector<std::size_t>& wanted) {
  take(wanted, client.ask_all(tables::Pull{wanted}));
}

void Lane::store_buffers(tables::Client& client) const {
  if (passes_ == 0 || shop_.job.train.infer) return;
  for (const Held& own : std::span(held_).subspan(network_.state().parameters().size())) {
    if (own.variable->is_summed || is_copied_to(shop_.job.copy, own.variable->name)) continue;
    client.write_dense(own.table, shop_.inventory.dense[own.table],
                       {floats_of(own.variable->value)});
  }
}

void Lane::begin_pass(const engine::Pass& pass, const NamedTensors* samples) {
  probe_->begin_pass({shop_.slice_of(pass.step, pass.micro_batch), shop_.shuffle_seed(), samples,
                      pass.micro_batch == 0});
}

StepReport Lane::report(const Vote& vote, const Losses& losses, Step step, StepOutcome outcome) {
  StepReport report = control::report_of(vote, step, outcome, os::unix_time());
  report.losses = totals_of(shop_.job, losses);
  report.idle_share = idle_.share();
  idle_.restart();
  return report;
}

void Lane::forward(Flight& flight, const engine::Delivery& inputs) {
  flight.pass.probe = &*probe_;
  if (flight.pass.chunk == 0) probe_->see_lookups(inputs.tensors);
  if (!inputs.wanting_gradients.empty()) engine::catch_gradients(inputs, flight.input_gradients);
  flight.outputs = network_.forward(inputs.tensors, flight.pass, nullptr, nullptr);
  ++passes_;
  for (std::size_t index = 0; index < held_.size(); ++index) {
    const at::Tensor fresh = std::exchange(held_[index].variable->additions, {});
    if (!fresh.defined()) continue;
    at::Tensor& sum = additions_[index];
    sum = sum.defined() ? sum + fresh.detach() : fresh.detach();
  }
}

Vote Lane::score(Flight& flight, const NamedTensors& targets) {
  const auto lap = probe_->time(watch::Work::loss);
  const models::Tally loss = shop_.materials.loss->loss(flight.outputs, targets);
  probe_->see_loss(loss);
  flight.losses = losses_in(loss);
  flight.outputs = {{loss.name, loss.sum}};
  return {loss.sum.item<double>(), loss.count.item<std::int64_t>()};
}

void Lane::backward(Flight& flight, const std::optional<NamedTensors>& gradients) {
  const auto lap = probe_->time(watch::Work::backward);
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> given;
  for (const auto& [name, output] : std::exchange(flight.outputs, {})) {
    if (!output.defined() || !output.requires_grad() || (gradients && !gradients->contains(name)))
      continue;
    roots.push_back(output);
    if (gradients) given.push_back(gradients->at(name));
  }
  models::backward(shop_.job, roots, given);
}

RoundTrip Lane::train(const Feed& feed, const engine::Pass& pass) {
  Flight flight{pass};
  forward(flight, feed.inputs);
  const Vote vote = score(flight, feed.targets);
  backward(flight);
  return {vote, std::move(flight.input_gradients), std::move(flight.losses)};
}

void Lane::finish() {
  const auto lap = probe_->time(watch::Work::backward);
  auto own = held_.begin();
  for (models::Parameter& parameter : network_.state().parameters()) {
    if (const at::Tensor fresh = std::move(parameter.value.mutable_grad()); fresh.defined())
      parameter.add_gradient(fresh.is_sparse() ? fresh.to_dense() : fresh);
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

double Lane::gradient_norm() const {
  const at::Tensor trained = engine::part_of(gradients_, {0, weights_.layout().size});
  return std::sqrt(engine::squared_norm_of(trained));
}

std::vector<tables::Gradients> Lane::gradients_by_shard(std::size_t shards) const {
  const at::Tensor on_host = gradients_.cpu();
  std::vector<tables::Gradients> parts(shards);
  for (const Held& own : held_) {
    if (!own.has_gradient) continue;
    const float* values = on_host.const_data_ptr<float>() + own.gradient.storage_offset();
    for (std::size_t shard = 0; shard < shards; ++shard) {
      const plan::Span part = shop_.inventory.dense[own.table].part_on(static_cast<int>(shard),
                                                                       static_cast<int>(shards));
      parts[shard].dense.push_back({own.table, {values + part.begin, values + part.end}});
    }
  }
  return parts;
}

engine::Pass pass_of(const Workshop& shop, Step step, std::int64_t micro_batch) {
  return {!shop.job.train.infer, static_cast<std::uint64_t>(shop.job.seed), step, micro_batch};
}

}  // namespace troupe::trainers
