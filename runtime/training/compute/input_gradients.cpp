#include "runtime/training/compute/input_gradients.hpp"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

namespace troupe::training {
namespace {

namespace autograd = torch::autograd;

/// Stands in the graph for all that the earlier stages computed.
class EarlierStages : public autograd::Node {
 public:
  EarlierStages(const std::set<std::string>& names, NamedTensors& gradients)
      : names_(names.begin(), names.end()), gradients_(gradients) {}

 private:
  autograd::variable_list apply(autograd::variable_list&& gradients) override {
    for (std::size_t index = 0; index < names_.size(); ++index) {
      if (gradients[index].defined()) gradients_[names_[index]] = std::move(gradients[index]);
    }
    return {};
  }

  std::vector<std::string> names_;
  NamedTensors& gradients_;
};

}  // namespace

void catch_gradients(const Delivery& delivery, NamedTensors& gradients) {
  const auto node = std::make_shared<EarlierStages>(delivery.wanting_gradients, gradients);
  for (const std::string& name : delivery.wanting_gradients) {
    autograd::set_history(delivery.tensors.at(name), node);
  }
}

}  // namespace troupe::training
