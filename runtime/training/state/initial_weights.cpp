#include "runtime/training/state/initial_weights.hpp"

#include <algorithm>
#include <set>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include "messages/text.hpp"
#include "runtime/checkpoint/safetensors.hpp"
#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/data/text/json_file.hpp"
#include "runtime/job/patterns.hpp"
#include "runtime/plan/random.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {
namespace {

/// The first few names, and how many more there are.
std::string some_of(std::vector<std::string> names) {
  constexpr std::size_t shown = 5;
  const std::size_t total = names.size();
  names.resize(std::min(total, shown));
  std::ranges::transform(names, names.begin(), quote);
  return join(names) + (total > shown ? concat(" and ", total - shown, " more") : "");
}

/// The file itself, or those that an index of Hugging Face's names.
std::set<job::Path> files_of(const job::Path& file) {
  if (!file.native().ends_with(".index.json")) return {file};
  std::set<job::Path> files;
  for (const auto& entry :
       data::JsonFile(file).get<std::map<std::string, std::string>>("weight_map")) {
    files.insert(file.parent_path() / job::Path(entry.second).filename());
  }
  return files;
}

}  // namespace

InitialWeights::InitialWeights(const job::Job& job, const models::Model& model)
    : job_(job), file_(job.model.init.empty() ? model.pretrained : job.model.init) {
  if (file_.empty()) return;
  for (const job::Path& path : files_of(file_)) {
    const checkpoint::SafetensorsFile file(path);
    for (const auto& entry : file.tensors()) {
      const auto name = model.variable_of ? model.variable_of(entry.first) : entry.first;
      if (!name) continue;
      files_[entry.first] = path;
      if (is_drawn(*name)) {
        left_out_.push_back(*name);
      } else {
        stored_names_.emplace(*name, entry.first);
      }
    }
  }
}

at::Tensor InitialWeights::read(const std::string& stored_name) const {
  return checkpoint::read_tensor(files_.at(stored_name), stored_name);
}

bool InitialWeights::is_drawn(const std::string& name) const {
  return file_.empty() || job::matches(job_.model.reinit, name);
}

void InitialWeights::check_reinit(const std::vector<models::Variable*>& variables) const {
  std::vector<std::string> names = left_out_;
  for (const models::Variable* variable : variables) names.push_back(variable->name);
  job::check_patterns(job_, "model.reinit", job_.model.reinit, names);
}

void InitialWeights::check(const std::vector<models::Variable*>& variables) const {
  const auto error = [&](const auto&... cause) {
    return InputError(concat(printable(file_.string()), ": ", cause...));
  };
  check_reinit(variables);
  std::vector<std::string> missing;
  for (const models::Variable* variable : variables) {
    if (is_drawn(variable->name)) continue;
    const auto [first, end] = stored_names_.equal_range(variable->name);
    if (first == end) {
      // As in PyTorch: files from before it kept this counter have none.
      if (!variable->name.ends_with(".num_batches_tracked")) missing.push_back(variable->name);
      continue;
    }
    const at::Tensor stored = read(first->second);
    if (stored.sizes() != variable->shape) {
      throw error(quote(variable->name), " has shape [", join(stored.sizes()),
                  "], but the model needs [", join(variable->shape),
                  "]; list it in model.reinit to draw it afresh");
    }
    // What a user's module does not train may be a mask of infinities.
    if (!variable->is_frozen && !is_finite(stored)) {
      throw error(quote(variable->name), " holds NaN or infinity");
    }
    for (auto twin = std::next(first); twin != end; ++twin) {
      if (read(twin->second).to(stored.dtype()).equal(stored)) continue;
      throw error(quote(first->second), " and ", quote(twin->second),
                  " differ, but are one tensor in the model");
    }
  }

  std::vector<std::string> unused;
  for (const auto& entry : stored_names_) {
    if (std::ranges::count(variables, entry.first, &models::Variable::name) == 0) {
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
  if (const auto stored = stored_names_.find(variable.name); stored != stored_names_.end()) {
    return read(stored->second);
  }
  at::Generator generator =
      at::detail::createCPUGenerator(plan::parameter_key(job_.seed, variable.name));
  at::Tensor value = at::empty(variable.shape, variable.type);
  variable.initializer(value, generator);
  return value;
}

}  // namespace troupe::training
