#include "runtime/engine/network.hpp"

#include <optional>

#include <ATen/autocast_mode.h>

#include "runtime/plan/random.hpp"

namespace troupe::engine {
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

}  // namespace

Network::Network(const models::Model& model, const WorkerPlan& plan, job::Precision precision,
                 at::Device device)
    : state_(plan.coordinate().shard, plan.mesh.shards), precision_(precision), device_(device) {
  for (int index = 0; index < std::ssize(plan.net_map); ++index) {
    const Chunk& chunk = plan.net_map[index];
    if (chunk.rank != plan.rank) continue;
    OwnChunk& own = chunks_[index];
    own.first_parameter = state_.parameters().size();
    own.buffers.begin = std::ssize(state_.buffers());
    for (int layer = chunk.first_layer; layer < chunk.first_layer + chunk.layers; ++layer) {
      own.layers[layer] = model.layers.at(layer).make(state_);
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
  if (precision_ == job::Precision::bfloat16) autocast.emplace(device_.type());
  for (const auto& [index, layer] : chunks_.at(pass.chunk).layers) {
    models::Context context{.training = pass.training,
                            .shards = shards,
                            .deferred = deferred,
                            .device = device_,
                            .key = plan::layer_key(pass.seed, pass.step, pass.micro_batch, index)};
    tensors = layer->forward(tensors, context);
  }
  return tensors;
}

}  // namespace troupe::engine
