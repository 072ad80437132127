#pragma once

#include <deque>
#include <map>
#include <ranges>
#include <set>
#include <stdexcept>

#include "runtime/training/state/replica_state.hpp"
#include "runtime/training/state/trained.hpp"

namespace troupe::training {

/// The state that a user's loop has registered. It refers to the user's own tensors, and restores
/// them in place. A mistake in a registration throws `std::invalid_argument`.
class KeptState {
 public:
  /// The first two are saved with the model, and forward passes may change a buffer of either kind.
  enum class Kind { parameter, buffer, unsaved_buffer, other };

  void add(const std::string& name, const at::Tensor& tensor, Kind kind,
           bool is_saved_here = true) {
    const bool is_of_model = kind == Kind::parameter || kind == Kind::buffer;
    const std::string key = is_of_model ? checkpoint::model_key(name) : "state/" + name;
    const auto refuse = [&](const char* cause) {
      return std::invalid_argument(quote(key) + cause);
    };
    if (!tensor.defined()) throw refuse(" is undefined");
    if (tensor.layout() != at::kStrided || tensor.is_complex() || tensor.is_quantized()) {
      throw refuse(" is sparse, complex or quantized, and so cannot be kept");
    }
    if (!tensor.is_leaf()) throw refuse(" is computed from others; keep those, or detach it");
    if (!keys_.insert(key).second) throw refuse(" is kept twice; name each module");

    const at::Tensor value = tensor.detach();
    state_.tensors.push_back(
        {key, value, {}, tensor.requires_grad(), is_of_model ? "" : key, is_saved_here});
    live_.push_back(tensor);
    if (!is_trained(tensor)) state_.arrays.push_back(value);
    // Unseen by autograd, as a stage restores them while other passes are under way.
    if (kind == Kind::buffer || kind == Kind::unsaved_buffer)
      buffers_.push_back(value.variable_data());
    if (!is_of_model) return;
    variables_.push_back({{.name = name,
                           .shape = tensor.sizes().vec(),
                           .type = tensor.scalar_type(),
                           .value = tensor,
                           .is_frozen = !tensor.requires_grad()}});
    if (tensor.requires_grad()) trained_.emplace(tensor.unsafeGetTensorImpl(), &variables_.back());
  }

  /// Once all have been added. `device` is where the gradients are summed.
  Trained trained(at::Device device) {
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

  /// Throws if a parameter that was frozen has a gradient, which would stay one worker's own.
  void check_frozen() const {
    for (const models::Parameter& variable : variables_) {
      if (!variable.is_frozen || !variable.value.grad().defined()) continue;
      throw std::invalid_argument(quote(checkpoint::model_key(variable.name)) +
                                  " has a gradient, but was frozen when it was kept");
    }
  }

  bool is_trained(const at::Tensor& tensor) const {
    return trained_.contains(tensor.unsafeGetTensorImpl());
  }

  bool has(const std::string& key) const { return keys_.contains(key); }

  /// The model's.
  std::vector<models::Variable*> variables() {
    std::vector<models::Variable*> all;
    all.reserve(variables_.size());
    for (models::Variable& variable : variables_) all.push_back(&variable);
    return all;
  }

  const std::vector<at::Tensor>& buffers() const { return buffers_; }
  ReplicaState& state() { return state_; }
  /// Finds the tensors again, as Python's `parameter.data = ...` gives one other memory.
  void follow_storage() {
    state_.arrays.clear();
    std::set<const void*> seen;
    for (std::size_t index = 0; index < live_.size(); ++index) {
      state_.tensors[index].value = live_[index].detach();
      if (seen.insert(live_[index].unsafeGetTensorImpl()).second)
        state_.arrays.push_back(state_.tensors[index].value);
    }
  }

  /// Makes `state` a copy, which whatever the loop does next leaves alone.
  void copy_away() {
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

 private:
  std::deque<models::Parameter> variables_;
  std::map<const void*, models::Parameter*> trained_;  ///< by tensor, as one may have several names
  std::vector<at::Tensor> buffers_;
  std::set<std::string> keys_;
  std::vector<at::Tensor> live_;  ///< by the state's tensors
  ReplicaState state_;
};

}  // namespace troupe::training
