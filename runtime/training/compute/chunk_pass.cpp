#include "runtime/training/compute/chunk_pass.hpp"

#include <memory>
#include <set>
#include <utility>

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include "runtime/models/model.hpp"
#include "runtime/training/sync/exchange.hpp"
#include "runtime/worker/watch/probe.hpp"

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

NamedTensors ChunkPass::attach(const Delivery& inputs) {
  if (!inputs.wanting_gradients.empty()) {
    const auto node = std::make_shared<EarlierStages>(inputs.wanting_gradients, input_gradients);
    for (const std::string& name : inputs.wanting_gradients)
      autograd::set_history(inputs.tensors.at(name), node);
  }
  return inputs.tensors;
}

void ChunkPass::forward(const Network& network, const Delivery& inputs, comm::Group* shards,
                        models::DeferredWork* deferred) {
  outputs = network.forward(attach(inputs), pass, shards, deferred);
}

models::Tally ChunkPass::score(const models::Loss& loss, const NamedTensors& targets) {
  const watch::Probe::Lap lap(pass.probe, {watch::Work::loss});
  models::Tally tally = loss.loss(outputs, targets);
  outputs = {{tally.name, tally.sum}};
  return tally;
}

void ChunkPass::backward(const job::Job& job, const std::optional<NamedTensors>& gradients) {
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> given;
  for (const auto& [name, output] : std::exchange(outputs, {})) {
    if (!output.defined() || !output.requires_grad() || (gradients && !gradients->contains(name)))
      continue;
    roots.push_back(output);
    if (gradients) given.push_back(gradients->at(name));
  }
  if (pass.exchange) pass.exchange->watch(roots);
  models::backward(job, roots, given);
}

}  // namespace troupe::training
