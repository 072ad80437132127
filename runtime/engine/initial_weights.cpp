#include "runtime/engine/initial_weights.hpp"

#include <algorithm>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include "messages/text.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::engine {
namespace {

/// The first few names, and how many more there are.
std::string some_of(std::vector<std::string> names) {
  constexpr std::size_t shown = 5;
  const std::size_t total = names.size();
  names.resize(std::min(total, shown));
  std::ranges::transform(names, names.begin(), quote);
  return join(names) + (total > shown ? concat(" and ", total - shown, " more") : "");
}

}  // namespace

InitialWeights::InitialWeights(const job::Job& job) : job_(job) {
  if (!job.model.init.empty()) stored_ = checkpoint::read_tensors(job.model.init);
}

bool InitialWeights::is_drawn(const std::string& name) const {
  return job_.model.init.empty() || job::matches(job_.model.reinit, name);
}

void InitialWeights::check(const std::vector<models::Variable*>& variables) const {
  const auto error = [&](const auto&... cause) {
    return InputError(concat(printable(job_.model.init.string()), ": ", cause...));
  };
  std::vector<std::string> missing;
  for (const models::Variable* variable : variables) {
    if (is_drawn(variable->name)) continue;
    const auto stored = stored_.find(variable->name);
    if (stored == stored_.end()) {
      // As in PyTorch: files from before it kept this counter have none.
      if (!variable->name.ends_with(".num_batches_tracked")) missing.push_back(variable->name);
    } else if (stored->second.sizes() != variable->shape) {
      throw error(quote(variable->name), " has shape [", join(stored->second.sizes()),
                  "], but the model needs [", join(variable->shape),
                  "]; list it in model.reinit to draw it afresh");
    } else if (!stored->second.isfinite().all().item<bool>()) {
      throw error(quote(variable->name), " holds NaN or infinity");
    }
  }

  std::vector<std::string> unused;
  for (const auto& entry : stored_) {
    if (!is_drawn(entry.first) &&
        std::ranges::count(variables, entry.first, &models::Variable::name) == 0) {
      unused.push_back(entry.first);
    }
  }
  if (!missing.empty()) {
    throw error("has no ", some_of(missing), unused.empty() ? "" : ", but has " + some_of(unused),
                "; list names in model.reinit to draw them afresh");
  }
  if (!unused.empty()) {
    throw error("the model has no place for ", some_of(unused),
                "; list names in model.reinit to leave them out");
  }
}

at::Tensor InitialWeights::value_of(const models::Variable& variable) const {
  if (!is_drawn(variable.name) && stored_.contains(variable.name)) return stored_.at(variable.name);
  at::Generator generator =
      at::detail::createCPUGenerator(plan::parameter_key(job_.seed, variable.name));
  at::Tensor value = at::empty(variable.shape, variable.type);
  variable.initializer(value, generator);
  return value;
}

}  // namespace troupe::engine
