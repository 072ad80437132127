#pragma once

#include <deque>
#include <map>
#include <set>
#include <stdexcept>

#include "runtime/training/state/replica_state.hpp"
#include "runtime/training/state/trained.hpp"

namespace troupe::training {

/// The state that a user's loop has registered. It refers to the user's own tensors, and restores
/// them in place. A mistake in a registration throws `std::invalid_argument`.
class KeptState {
 public:
  /// The first two belong to the model, and forward passes may change a buffer.
  enum class Kind { parameter, buffer, other };

  void add(const std::string& name, const at::Tensor& tensor, Kind kind);
  /// Once all have been added. `device` is where the gradients are summed.
  Trained trained(at::Device device);
  /// Throws if a parameter that was frozen has a gradient, which would stay one worker's own.
  void check_frozen() const;
  bool is_trained(const at::Tensor& tensor) const {
    return trained_.contains(tensor.unsafeGetTensorImpl());
  }

  /// The model's.
  std::vector<models::Variable*> variables();
  const std::vector<at::Tensor>& buffers() const { return buffers_; }
  ReplicaState& state() { return state_; }
  /// Makes `state` a copy, which whatever the loop does next leaves alone.
  void copy_away();

 private:
  std::deque<models::Parameter> variables_;
  std::map<const void*, models::Parameter*> trained_;  ///< by tensor, as one may have several names
  std::vector<at::Tensor> buffers_;
  std::set<std::string> keys_;
  ReplicaState state_;
};

}  // namespace troupe::training
