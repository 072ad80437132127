#include "runtime/training/state/weights.hpp"

#include <algorithm>
#include <utility>

#include <ATen/ops/zeros_like.h>
#include <c10/util/accumulate.h>

#include "runtime/models/model.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {
namespace {

struct FlatArray {
  plan::FlatLayout layout;
  at::Tensor values;
};

/// Lays variables out in a new array of `unit`s, and points their values into it.
template <class Variable>
FlatArray flatten(const models::State& state, const std::vector<Variable*>& variables,
                  at::ScalarType unit, at::Device device) {
  const auto unit_bytes = static_cast<std::int64_t>(at::elementSize(unit));
  std::vector<std::int64_t> counts;
  counts.reserve(variables.size());
  for (const Variable* variable : variables) {
    counts.push_back(c10::multiply_integers(state.local_shape(*variable)) *
                     static_cast<std::int64_t>(at::elementSize(variable->type)) / unit_bytes);
  }
  FlatArray flat{plan::lay_out(counts, unit_bytes)};
  flat.values = flat_zeros(flat.layout.size, at::dtype(unit).device(device));
  for (std::size_t index = 0; index < variables.size(); ++index) {
    Variable& variable = *variables[index];
    variable.value = alias(flat.values, flat.layout.places[index].begin * unit_bytes,
                           state.local_shape(variable), variable.type);
  }
  return flat;
}

}  // namespace

Weights::Weights(models::State& state, const job::Model& model, at::Device device) {
  std::vector<models::Parameter*> frozen;
  for (models::Parameter& parameter : state.parameters()) {
    (models::is_frozen(model, parameter) ? frozen : trained_).push_back(&parameter);
  }
  std::ranges::reverse(trained_);
  FlatArray flat = flatten(state, trained_, at::kFloat, device);
  layout_ = std::move(flat.layout);
  trained_values_ = flat.values;
  for (models::Parameter* parameter : trained_) parameter->value.requires_grad_();
  frozen_values_ = flatten(state, frozen, at::kFloat, device).values;
  for (const auto& [twin, original] : state.uses()) {
    if (twin == original) continue;
    twin->value = original->value.variable_data().requires_grad_(original->value.requires_grad());
  }

  std::vector<models::Variable*> buffers;
  for (models::Variable& buffer : state.buffers()) buffers.push_back(&buffer);
  flat = flatten(state, buffers, at::kByte, device);
  buffer_layout_ = std::move(flat.layout);
  buffers_ = flat.values;
  proposed_buffers_ = at::zeros_like(buffers_);
  committed_buffers_ = at::zeros_like(buffers_);
}

std::vector<at::Tensor> Weights::like_trained(const at::Tensor& flat) const {
  std::vector<at::Tensor> parts;
  parts.reserve(trained_.size());
  for (std::size_t index = 0; index < trained_.size(); ++index) {
    parts.push_back(alias(flat, layout_.places[index].begin * flat.element_size(),
                          trained_[index]->value.sizes(), flat.scalar_type()));
  }
  return parts;
}

std::optional<std::size_t> Weights::index_of(const std::string& name) const {
  const auto found = std::ranges::find(trained_, name, &models::Parameter::name);
  return found == trained_.end() ? std::nullopt : std::optional(found - trained_.begin());
}

void Weights::copy_buffers(plan::Span buffers, const at::Tensor& from, const at::Tensor& to) const {
  if (buffers.size() == 0) return;
  const plan::Span bytes{buffer_layout_.places[buffers.begin].begin,
                         buffer_layout_.places[buffers.end - 1].end};
  part_of(to, bytes).copy_(part_of(from, bytes));
}

void Weights::propose_buffers(plan::Span buffers) {
  copy_buffers(buffers, buffers_, proposed_buffers_);
}

void Weights::restore_buffers(plan::Span buffers) {
  copy_buffers(buffers, committed_buffers_, buffers_);
}

void Weights::commit_buffers() {
  std::swap(committed_buffers_, proposed_buffers_);
  if (has_buffers()) buffers_.copy_(committed_buffers_);
}

}  // namespace troupe::training
