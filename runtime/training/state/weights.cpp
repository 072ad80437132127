#include "runtime/training/state/weights.hpp"

#include <algorithm>

#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "runtime/models/model.hpp"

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

Weights::Weights(models::State& state, const job::Job& job, std::vector<PlacedUse> uses) {
  std::vector<models::Parameter*> trained;
  std::vector<models::Parameter*> frozen;
  for (models::Parameter& parameter : state.parameters()) {
    (job.train.infer || models::is_frozen(job.model, parameter) ? frozen : trained)
        .push_back(&parameter);
  }
  std::ranges::reverse(trained);
  const auto give_values = [&](const std::vector<models::Parameter*>& parameters) {
    if (!job.cluster.has_ranges()) return flatten(state, parameters, at::kFloat, state.device());
    const at::Tensor zero = at::zeros({1}, at::device(state.device()));
    for (models::Parameter* one : parameters)
      one->value = zero[0].expand(state.local_shape(*one)).variable_data();
    return FlatArray{{}, zero};
  };
  FlatArray flat = give_values(trained);
  trained_ = {trained, std::move(flat.layout), flat.values.options(), flat.values, std::move(uses)};
  for (models::Parameter* parameter : trained) parameter->value.requires_grad_();
  frozen_ = give_values(frozen).values;
  for (const auto& [twin, original] : state.uses()) {
    if (twin == original) continue;
    twin->value = original->value.variable_data().requires_grad_(original->value.requires_grad());
  }

  std::vector<models::Variable*> buffers;
  for (models::Variable& buffer : state.buffers()) buffers.push_back(&buffer);
  flat = flatten(state, buffers, at::kByte, state.device());
  buffer_layout_ = std::move(flat.layout);
  buffers_ = flat.values;
}

at::Tensor Weights::bytes_of(plan::Span buffers) const {
  if (buffers.size() == 0) return part_of(buffers_, {});
  return part_of(buffers_, {buffer_layout_.places[buffers.begin].begin,
                            buffer_layout_.places[buffers.end - 1].end});
}

}  // namespace troupe::training
