#pragma once

#include <algorithm>

#include "runtime/models/model.hpp"
#include "runtime/tables/protocol.hpp"

namespace troupe::training {

/// All of a model's variables, with no values.
struct Declarations {
  explicit Declarations(const models::Model& model);

  models::State state;
  std::vector<std::unique_ptr<models::Layer>> layers;
};

/// A job's tables: a dense one for each variable, in the model's order; and a sparse one for each
/// lookup, in order, and then for each copy of those.
struct Inventory : tables::Catalogue {
  Inventory(const job::Job& job, const models::Model& model);

  /// Of the dense ones. One that is not of floats has its bytes in them.
  std::vector<at::ScalarType> types;
  /// The further names that each dense one is saved under.
  std::vector<std::vector<std::string>> aliases;
  /// The dense ones that a worker pulls for each step. It reads the others once.
  std::vector<std::size_t> followed;
};

template <class Spec>
std::size_t index_of(const std::vector<Spec>& specs, const std::string& name) {
  const auto found = std::ranges::find(specs, name, &Spec::name);
  ensure(found != specs.end(), "only tables that there are are named");
  return found - specs.begin();
}

/// What the job says of a sparse table, or else the defaults.
const job::Table& options_of(const job::Job& job, const std::string& table);

/// A tensor's bytes, from any device.
tables::Floats floats_of(const at::Tensor& tensor);
/// The other way. Autograd does not see it, as another batch may be between its two passes.
void overwrite(const at::Tensor& tensor, const float* floats);
/// A CPU tensor on that memory.
at::Tensor view_of(const void* memory, at::IntArrayRef shape, at::ScalarType type = at::kFloat);

}  // namespace troupe::training
