#include "runtime/training/compute/network.hpp"

#include <optional>

#include <ATen/autocast_mode.h>
#include <c10/util/strides.h>

#include "runtime/plan/random.hpp"
#include "runtime/training/sync/exchange.hpp"
#include "runtime/worker/watch/probe.hpp"

namespace troupe::training {
namespace {

/// Runs what suits bfloat16 in it, for as long as this lives.
class Autocast {
 public:
  explicit Autocast(at::DeviceType device) : device_(device) {
    at::autocast::set_autocast_dtype(device, at::kBFloat16);
    at::autocast::set_autocast_enabled(device, true);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    at::autocast::set_autocast_enabled(device_, false);
    at::autocast::clear_cache();  // of cast weights, which the next step would find stale
  }

 private:
  at::DeviceType device_;
};

void leave_layer(Exchange& exchange, int layer, NamedTensors& outputs) {
  std::vector<at::Tensor> tensors;
  for (const auto& entry : outputs) tensors.push_back(entry.second);
  exchange.leave(layer, tensors);
  for (auto tensor = tensors.begin(); auto& entry : outputs) entry.second = *tensor++;
}

/// As it would arrive from another stage. Strides and alignment choose kernels, and so last bits.
at::Tensor as_if_sent(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  const bool is_aligned = tensor.storage_offset() * tensor.element_size() % 64 == 0;
  if (is_aligned && tensor.strides() == at::IntArrayRef(c10::contiguous_strides(tensor.sizes()))) {
    return tensor;
  }
  return tensor.clone(at::MemoryFormat::Contiguous);
}

}  // namespace

at::Tensor hide_boundary(const at::Tensor& output) {
  at::Tensor tensor = as_if_sent(output);
  if (tensor.defined() && tensor.grad_fn()) tensor.register_hook(as_if_sent);
  return tensor;
}

Network::Network(const models::Model& model, const WorkerPlan& plan, const job::Train& train,
                 at::Device device)
    : state_(plan.coordinate().shard, plan.mesh.shards, device),
      precision_(train.precision),
      is_reproducible_(train.reproducible) {
  for (int index = 0; index < std::ssize(plan.net_map); ++index) {
    const Chunk& chunk = plan.net_map[index];
    if (chunk.rank != plan.rank) continue;
    OwnChunk& own = chunks_[index];
    own.first_parameter = state_.parameters().size();
    own.buffers.begin = std::ssize(state_.buffers());
    for (int layer = chunk.first_layer; layer < chunk.first_layer + chunk.layers; ++layer) {
      if (is_reproducible_) state_.begin_layer_apart();
      own.layers[layer] = model.layers.at(layer).make(state_);
      for (const std::string& name : state_.take_declared()) users_[name].insert(layer);
    }
    for (std::int64_t number = chunk.first_use; uses_.size() < state_.uses().size(); ++number) {
      uses_.push_back({state_.uses()[uses_.size()], index, number});
    }
    own.buffers.end = std::ssize(state_.buffers());
  }
}

std::size_t Network::trained_from(int chunk) const {
  std::size_t count = 0;
  const auto& parameters = state_.parameters();
  for (std::size_t index = chunks_.at(chunk).first_parameter; index < parameters.size(); ++index) {
    if (parameters[index].gradient.defined()) ++count;
  }
  return count;
}

NamedTensors Network::forward(NamedTensors tensors, const Pass& pass, comm::Group* shards,
                              models::DeferredWork* deferred) const {
  std::optional<Autocast> autocast;
  if (precision_ == job::Precision::bfloat16) autocast.emplace(state_.device().type());
  for (const auto& [index, layer] : chunks_.at(pass.chunk).layers) {
    models::Context context{.training = pass.training,
                            .shards = shards,
                            .deferred = deferred,
                            .device = state_.device(),
                            .key = plan::layer_key(pass.seed, pass.step, pass.micro_batch, index),
                            .classes = pass.classes};
    NamedTensors outputs;
    {
      const watch::Probe::Lap lap(pass.probe, {watch::Work::forward, index});
      if (pass.exchange) pass.exchange->enter(index);
      outputs = layer->forward(tensors, context);
      if (pass.exchange) leave_layer(*pass.exchange, index, outputs);
      for (auto& [name, tensor] : outputs) {
        if (is_reproducible_) tensor = hide_boundary(tensor);
      }
    }
    if (pass.probe) pass.probe->see_layer(index, tensors, outputs);
    tensors = std::move(outputs);
  }
  return tensors;
}

}  // namespace troupe::training
