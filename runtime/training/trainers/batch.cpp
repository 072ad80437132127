#include "runtime/training/trainers/batch.hpp"

#include <numbers>

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "runtime/job/suggest.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {
namespace {

std::vector<data::Column> slots_of(const TableContext& context, const models::Lookup& lookup) {
  return models::slots_in(context.materials.sources.train->field(lookup.field));
}

/// ln(shows + 1), and ln(clicks + 1) less that.
at::Tensor count_features(const at::Tensor& counts) {
  at::Tensor logs = counts.log1p();
  logs.select(-1, tables::clicks).sub_(logs.select(-1, tables::shows));
  return logs;
}

}  // namespace

Batch::Batch(const TableContext& context, NamedTensors samples, std::size_t servers)
    : context_(&context), samples_(std::move(samples)) {
  for (const models::Lookup& lookup : context.materials.model.lookups)
    bags_.emplace_back(samples_.at(lookup.field), slots_of(context, lookup), servers);
}

tables::Pull Batch::pull_from(std::size_t server) const {
  tables::Pull pull;
  for (const Bags& bags : bags_) {
    const std::span keys = bags.keys_of(server);
    pull.sparse.push_back({pull.sparse.size(), {keys.begin(), keys.end()}});
  }
  return pull;
}

std::vector<RowValues> Batch::rows_in(const std::vector<tables::Pulled>& answers) const {
  std::vector<RowValues> rows;
  for (std::size_t table = 0; table < bags_.size(); ++table) {
    const auto join = [&](tables::Floats tables::PulledRows::*member, std::size_t width) {
      std::vector<at::Tensor> parts;
      for (const tables::Pulled& answer : answers) {
        const tables::Floats& floats = answer.sparse.at(table).*member;
        parts.push_back(view_of(floats.data(), {std::ssize(floats)}));
      }
      return (parts.size() == 1 ? parts[0] : at::cat(parts))
          .view({bags_[table].rows(), static_cast<std::int64_t>(width)})
          .to(context_->device);
    };
    rows.push_back({join(&tables::PulledRows::vectors, context_->inventory.sparse[table].width),
                    join(&tables::PulledRows::counts, 2)});
  }
  return rows;
}

Feed Batch::feed(const std::vector<RowValues>& rows) const {
  const Materials& materials = context_->materials;
  Feed feed{{models::select(samples_, materials.model.inputs)},
            models::select(samples_, materials.loss->targets())};
  for (NamedTensors* tensors : {&feed.inputs.tensors, &feed.targets}) {
    for (auto& entry : *tensors) entry.second = entry.second.to(context_->device);
  }
  const bool trains = c10::GradMode::is_enabled();
  for (std::size_t table = 0; table < bags_.size(); ++table) {
    const std::string& name = materials.model.lookups[table].table;
    at::Tensor pooled = bags_[table].pool(rows[table].vectors);
    if (options_of(context_->job, name).cvm == job::Cvm::features)
      pooled = at::cat({pooled, count_features(bags_[table].pool(rows[table].counts))}, -1);
    feed.inputs.tensors[name] = pooled.variable_data();  // a view cannot be given a history
    if (trains) feed.inputs.wanting_gradients.insert(name);
  }
  if (trains && !context_->job.instance_weights.slot.empty()) weigh(rows, feed.targets);
  return feed;
}

void Batch::weigh(const std::vector<RowValues>& rows, NamedTensors& targets) const {
  const auto& [name, threshold, ratio] = context_->job.instance_weights;
  std::vector<std::string> known;
  for (std::size_t table = 0; table < bags_.size(); ++table) {
    const std::vector<data::Column> slots =
        slots_of(*context_, context_->materials.model.lookups[table]);
    for (std::int64_t slot = 0; slot < std::ssize(slots); ++slot) {
      if (known.emplace_back(slots[slot].name) != name) continue;
      const at::Tensor shown =
          bags_[table].first_in(slot, rows[table].counts).select(1, tables::shows);
      const at::Tensor raised = (std::numbers::e + ratio * (threshold - shown) / threshold).log();
      at::Tensor& weight = targets["weight"];
      weight = weight.defined() ? weight.flatten() : at::ones_like(shown);
      weight = at::where(shown < threshold, weight.maximum(raised), weight);
      return;
    }
  }
  throw context_->job.error_at("instance_weights.slot", job::not_one_of(name, known));
}

at::Tensor Batch::labels() const {
  const std::int64_t samples = samples_.begin()->second.size(0);
  const auto target = samples_.find("target");
  if (target == samples_.end()) return at::zeros({samples});
  return target->second.reshape({samples, -1}).select(1, 0).to(at::kFloat).contiguous();
}

at::Tensor Batch::gradient_of(const models::Lookup& lookup,
                              const NamedTensors& input_gradients) const {
  if (const auto found = input_gradients.find(lookup.table); found != input_gradients.end())
    return found->second.narrow(-1, 0, lookup.width);
  // Rows that the model has ignored are still counted.
  return at::zeros(
      {samples_.begin()->second.size(0), std::ssize(slots_of(*context_, lookup)), lookup.width},
      context_->device);
}

std::vector<at::Tensor> Batch::pushed_rows(const NamedTensors& input_gradients) const {
  std::vector<at::Tensor> rows(bags_.size());
  for (std::size_t table = 0; table < bags_.size(); ++table) {
    rows[table] = bags_[table].pushed_rows(
        gradient_of(context_->materials.model.lookups[table], input_gradients),
        labels().const_data_ptr<float>());
  }
  return rows;
}

double Batch::push_rows_into(std::vector<tables::Gradients>& by_server,
                             const NamedTensors& input_gradients) const {
  double squares = 0;
  for (std::size_t table = 0; table < bags_.size(); ++table) {
    const Bags& bags = bags_[table];
    const tables::SparseSpec& spec = context_->inventory.sparse[table];
    at::Tensor gradient =
        gradient_of(context_->materials.model.lookups[table], input_gradients).cpu();
    if (gradient.stride(2) != 1) gradient = gradient.contiguous();
    tables::PushedRows rows = bags.to_push(
        {gradient.const_data_ptr<float>(), spec.width, gradient.stride(0), gradient.stride(1)},
        labels().const_data_ptr<float>());
    squares += rows.squared_norm;
    // From the last, so that the first can have what is left without a copy.
    for (std::size_t server = by_server.size(); server-- > 0;) {
      const std::span keys = bags.keys_of(server);
      const std::size_t first = bags.rows_of(server).begin * spec.push_width();
      tables::Floats own = first == 0 ? std::exchange(rows.values, {})
                                      : tables::Floats(rows.values.data() + first,
                                                       rows.values.data() + rows.values.size());
      rows.values.resize(first);
      by_server[server].sparse.push_back({table, {keys.begin(), keys.end()}, std::move(own)});
    }
  }
  return std::sqrt(squares);
}

double gradient_norm_of(const at::Tensor& rows) {
  return std::sqrt(squared_norm_of(rows.slice(1, tables::push_head).flatten()));
}

}  // namespace troupe::training
