#include "runtime/models/module_variables.hpp"

#include <algorithm>
#include <utility>

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/variable.h>

#include "messages/text.hpp"
#include "runtime/job/suggest.hpp"

namespace troupe::models {
namespace {

bool are_one(const ModuleTensor& left, const ModuleTensor& right) {
  return left.is_parameter == right.is_parameter && left.tensor.numel() > 0 &&
         left.tensor.is_set_to(right.tensor);
}

}  // namespace

void ModuleCatalog::add(const ModuleTensors& tensors, std::function<ModuleTensors()> make_again) {
  std::multimap<const void*, const ModuleTensor*> by_memory;
  for (const ModuleTensor& own : tensors) {
    if (own.tensor.layout() != at::kStrided || own.tensor.is_quantized() ||
        own.tensor.is_complex()) {
      throw InputError(concat(quote(own.name), " is sparse, quantised or complex, and so cannot ",
                              "be a parameter or a buffer"));
    }
    const Entry entry{{.name = own.name,
                       .shape = own.tensor.sizes().vec(),
                       .type = own.tensor.scalar_type(),
                       .sharding = own.sharding,
                       .is_frozen = !own.is_parameter || !own.tensor.requires_grad()},
                      own.is_parameter,
                      makers_.size(),
                      own.tensor.is_floating_point() ? at::Tensor() : own.tensor.clone()};
    if (!entries_.emplace(own.name, entry).second) {
      throw InputError(concat("two layers have a tensor named ", quote(own.name)));
    }
    const auto [first, end] = by_memory.equal_range(own.tensor.const_data_ptr());
    const auto twin =
        std::find_if(first, end, [&](const auto& other) { return are_one(own, *other.second); });
    if (twin == end) {
      by_memory.emplace(own.tensor.const_data_ptr(), &own);
    } else {
      originals_[own.name] = twin->second->name;
    }
  }
  makers_.push_back(std::move(make_again));
}

const ModuleCatalog::Entry& ModuleCatalog::parameter_named(const std::string& name) const {
  const auto found = entries_.find(original_of(name));
  if (found != entries_.end() && found->second.is_parameter) return found->second;
  std::vector<std::string> names;
  for (const auto& [known, entry] : entries_) {
    if (entry.is_parameter) names.push_back(known);
  }
  throw InputError(concat("cannot tie ", quote(name), ", as no layer so far has that parameter",
                          names.empty() ? "" : "; did you mean " + quote(job::nearest(name, names)),
                          names.empty() ? "" : "?"));
}

void ModuleCatalog::tie(const std::string& name, const std::string& original) {
  const Variable& follower = parameter_named(name).variable;
  const Variable& leader = parameter_named(original).variable;
  if (follower.shape != leader.shape) {
    throw InputError(concat("cannot tie ", quote(name), " of shape [", join(follower.shape),
                            "] to ", quote(original), " of shape [", join(leader.shape), ']'));
  }
  if (follower.sharding != leader.sharding) {
    throw InputError(concat("cannot tie ", quote(name), " to ", quote(original),
                            ", as they are not sharded in the same way"));
  }
  if (&follower == &leader) return;
  for (auto& entry : originals_) {
    if (entry.second == follower.name) entry.second = leader.name;
  }
  originals_[follower.name] = leader.name;
}

bool ModuleCatalog::lists(const ModuleTensor& own) const {
  const auto found = entries_.find(own.name);
  return found != entries_.end() && own.tensor.sizes() == found->second.variable.shape;
}

const std::string& ModuleCatalog::original_of(const std::string& name) const {
  const auto found = originals_.find(name);
  return found == originals_.end() ? name : found->second;
}

Variable ModuleCatalog::declaration_of(const std::string& name) {
  Variable variable = entries_.at(original_of(name)).variable;
  for (const auto& [alias, original] : originals_) {
    if (original == variable.name) variable.aliases.push_back(alias);
  }
  variable.initializer = [self = shared_from_this(), original = variable.name](
                             at::Tensor& value, at::Generator& /*generator*/) {
    value.copy_(self->take_initial_value(original));
  };
  return variable;
}

at::Tensor ModuleCatalog::take_initial_value(const std::string& name) {
  const Entry& entry = entries_.at(name);
  if (entry.kept.defined()) return entry.kept;
  const std::lock_guard lock(mutex_);
  if (!initial_values_.contains(name)) {
    initial_values_.clear();
    for (const ModuleTensor& own : makers_[entry.maker]()) {
      initial_values_[own.name] = own.tensor.detach();
    }
  }
  at::Tensor value = std::move(initial_values_.at(name));
  initial_values_.erase(name);
  return value;
}

void ModuleCatalog::drop_initial_values() {
  const std::lock_guard lock(mutex_);
  initial_values_.clear();
}

void hollow_out(const at::Tensor& tensor) {
  tensor.unsafeGetTensorImpl()->set_autograd_meta(nullptr);
  tensor.set_data(at::empty({0}, tensor.options()));
}

ModuleBinding::ModuleBinding(State& state, std::shared_ptr<ModuleCatalog> catalog,
                             const ModuleTensors& tensors)
    : catalog_(std::move(catalog)) {
  std::map<std::string, const Variable*> declared;
  for (const ModuleTensor& own : tensors) {
    const Variable*& variable = declared[catalog_->original_of(own.name)];
    if (!variable) {
      Variable declaration = catalog_->declaration_of(own.name);
      variable = own.is_parameter ? &state.parameter(std::move(declaration))
                                  : &state.buffer(std::move(declaration));
    }
    hollow_out(own.tensor);
    links_.push_back({own.tensor, variable});
  }
}

void ModuleBinding::refresh() {
  namespace autograd = torch::autograd::impl;
  for (Link& link : links_) {
    const at::Tensor& value = link.variable->value;
    if (link.bound.is_same(value) && link.own.const_data_ptr() == value.const_data_ptr() &&
        link.own.requires_grad() == value.requires_grad()) {
      continue;
    }
    catalog_->drop_initial_values();
    hollow_out(link.own);
    link.own.set_data(value.variable_data());
    // The graph then leads to the variable itself, with no step between.
    if (value.requires_grad())
      autograd::set_gradient_edge(link.own, autograd::gradient_edge(value));
    link.bound = value;
  }
}

}  // namespace troupe::models
