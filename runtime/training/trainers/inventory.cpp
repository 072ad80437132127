#include "runtime/training/trainers/inventory.hpp"

#include <cstring>

#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>

#include "runtime/job/trainers.hpp"

namespace troupe::training {
namespace {

using tables::Method;

std::int64_t floats_for(std::int64_t bytes) { return plan::divide_up(bytes, sizeof(float)); }

Method method_of(job::OptimizerKind kind) {
  constexpr std::array methods = {Method::sgd, Method::adam, Method::adamw, Method::adagrad};
  return methods.at(static_cast<std::size_t>(kind));
}

tables::Rule parameter_rule(const job::Job& job, const models::Parameter& parameter) {
  if (models::is_frozen(job.model, parameter)) return {};
  return {method_of(job.optimizer.kind),
          job::options_of(job.optimizer, job::group_of(job.optimizer, parameter.name))};
}

tables::Rule buffer_rule(const job::Model& model, const models::Variable& buffer) {
  if (!buffer.is_summed) return {};
  return {
      .method = Method::sums, .decay = model.norm_decay, .scale = model.norm_scale.value_or(-1)};
}

tables::Rule row_rule(const job::Optimizer& optimizer, const job::Table& table) {
  const std::array methods = {method_of(optimizer.kind), Method::sgd, Method::adagrad,
                              Method::adam};
  Method method = methods.at(static_cast<std::size_t>(table.optimizer));
  if (method == Method::adamw) method = Method::adam;
  return {method,
          {.lr = table.lr.value_or(optimizer.options.lr),
           .betas = table.betas,
           .eps = table.eps.value_or(method == Method::adagrad ? 1e-10 : 1e-8),
           .initial_accumulator_value = table.initial_accumulator_value}};
}

tables::SparseSpec sparse_spec(const job::Job& job, const std::string& name, std::int64_t width) {
  const job::Table& table = options_of(job, name);
  return {.name = name,
          .width = static_cast<std::size_t>(width),
          .seed = static_cast<std::uint64_t>(job.seed),
          .initial_range = static_cast<float>(table.initial_range),
          .rule = row_rule(job.optimizer, table),
          .keeps_counts = table.cvm != job::Cvm::off,
          .records_slot = table.record_slot,
          .vector_threshold = static_cast<float>(table.vector_threshold),
          .shrinking = {static_cast<float>(table.shrink_decay),
                        static_cast<float>(table.shrink_score), table.shrink_unseen}};
}

bool is_pulled_copy(const job::Copy& copy, const std::string& name) {
  return std::ranges::count(copy.tensors.to, name) > 0 ||
         (copy.pull && std::ranges::count(copy.dense.to, name) > 0);
}

}  // namespace

Declarations::Declarations(const models::Model& model) {
  for (const models::LayerRecipe& recipe : model.layers) layers.push_back(recipe.make(state));
}

Inventory::Inventory(const job::Job& job, const models::Model& model) {
  const auto add = [&](const models::Variable& variable, const tables::Rule& rule) {
    if (rule.method != Method::none || is_pulled_copy(job.copy, variable.name))
      followed.push_back(dense.size());
    const std::int64_t bytes = c10::multiply_integers(variable.shape) *
                               static_cast<std::int64_t>(at::elementSize(variable.type));
    dense.push_back({variable.name, variable.shape, floats_for(bytes), rule});
    types.push_back(variable.type);
    aliases.push_back(variable.aliases);
  };
  Declarations whole(model);
  for (const auto& one : whole.state.parameters()) add(one, parameter_rule(job, one));
  for (const auto& one : whole.state.buffers()) add(one, buffer_rule(job.model, one));

  std::map<std::string, std::int64_t> widths;
  for (const models::Lookup& lookup : model.lookups) {
    widths[lookup.table] = lookup.width;
    sparse.push_back(sparse_spec(job, lookup.table, lookup.width));
  }
  for (const auto& [name, width] : job::with_copies(job, widths)) {
    if (!widths.contains(name)) sparse.push_back(sparse_spec(job, name, width));
  }
}

const job::Table& options_of(const job::Job& job, const std::string& table) {
  static const job::Table defaults;
  const auto found = job.tables.find(table);
  return found == job.tables.end() ? defaults : found->second;
}

tables::Floats floats_of(const at::Tensor& tensor) {
  tables::Floats floats(floats_for(static_cast<std::int64_t>(tensor.nbytes())));
  if (!floats.empty())
    view_of(floats.data(), tensor.sizes(), tensor.scalar_type()).copy_(tensor.detach());
  return floats;
}

void overwrite(const at::Tensor& tensor, const float* floats) {
  if (tensor.numel() == 0) return;
  if (tensor.is_cpu()) {
    std::memcpy(tensor.data_ptr(), floats, tensor.nbytes());
  } else {
    tensor.variable_data().copy_(view_of(floats, tensor.sizes(), tensor.scalar_type()));
  }
}

at::Tensor view_of(const void* memory, at::IntArrayRef shape, at::ScalarType type) {
  return at::from_blob(const_cast<void*>(memory), shape, type);
}

}  // namespace troupe::training
