#include "runtime/training/state/kept_state.hpp"

#include <ranges>

namespace troupe::training {

void KeptState::add(const std::string& name, const at::Tensor& tensor, Kind kind) {
  const std::string key = kind == Kind::other ? "state/" + name : checkpoint::model_key(name);
  const auto refuse = [&](const char* cause) { return std::invalid_argument(quote(key) + cause); };
  if (!tensor.defined()) throw refuse(" is undefined");
  if (tensor.layout() != at::kStrided || tensor.is_complex() || tensor.is_quantized()) {
    throw refuse(" is sparse, complex or quantized, and so cannot be kept");
  }
  if (!tensor.is_leaf()) throw refuse(" is computed from others; keep those, or detach it");
  if (!keys_.insert(key).second) throw refuse(" is kept twice; name each module");

  const at::Tensor value = tensor.detach();
  state_.tensors.push_back(
      {key, value, {}, tensor.requires_grad(), kind == Kind::other ? key : ""});
  if (!is_trained(tensor)) state_.arrays.push_back(value);
  if (kind == Kind::other) return;
  if (kind == Kind::buffer) buffers_.push_back(value);
  variables_.push_back({{.name = name,
                         .shape = tensor.sizes().vec(),
                         .type = tensor.scalar_type(),
                         .value = tensor,
                         .is_frozen = !tensor.requires_grad()}});
  if (tensor.requires_grad()) trained_.emplace(tensor.unsafeGetTensorImpl(), &variables_.back());
}

Trained KeptState::trained(at::Device device) {
  Trained trained{.options = at::dtype(at::kFloat).device(device)};
  std::vector<std::int64_t> sizes;
  for (models::Parameter& variable : variables_ | std::views::reverse) {
    if (variable.is_frozen || trained_.at(variable.value.unsafeGetTensorImpl()) != &variable)
      continue;
    trained.uses.push_back({{&variable, &variable}, 0, std::ssize(sizes)});
    trained.parameters.push_back(&variable);
    sizes.push_back(variable.value.numel());
    if (variable.type == at::kDouble) trained.options = trained.options.dtype(at::kDouble);
  }
  trained.layout = plan::lay_out(sizes, sizeof(float));
  return trained;
}

void KeptState::check_frozen() const {
  for (const models::Parameter& variable : variables_) {
    if (!variable.is_frozen || !variable.value.grad().defined()) continue;
    throw std::invalid_argument(quote(checkpoint::model_key(variable.name)) +
                                " has a gradient, but was frozen when it was kept");
  }
}

std::vector<models::Variable*> KeptState::variables() {
  std::vector<models::Variable*> all;
  for (models::Variable& variable : variables_) all.push_back(&variable);
  return all;
}

void KeptState::copy_away() {
  std::map<const void*, at::Tensor> copies;
  for (StateTensor& own : state_.tensors) {
    const at::Tensor live = own.value;
    own.value = copies[live.unsafeGetTensorImpl()] =
        live.to(at::kCPU, /*non_blocking=*/false, /*copy=*/true);
  }
  for (at::Tensor& array : state_.arrays) array = copies.at(array.unsafeGetTensorImpl());
  state_.save_rest = [rest = state_.save_rest()] { return rest; };
  state_.load_rest = nullptr;
}

}  // namespace troupe::training
