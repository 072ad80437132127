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
  for (const models::LayerRecipe& recipe : model.layers) layers_.push_back(recipe.make(state_));
}

NamedTensors Network::forward(NamedTensors tensors, const Pass& pass, comm::Group* shards) const {
  std::optional<Autocast> autocast;
  if (precision_ == job::Precision::bfloat16) autocast.emplace(device_.type());
  for (int index = 0; index < std::ssize(layers_); ++index) {
    models::Context context{.training = pass.training,
                            .shards = shards,
                            .device = device_,
                            .key = plan::layer_key(pass.seed, pass.step, pass.micro_batch, index)};
    tensors = layers_[index]->forward(tensors, context);
  }
  return tensors;
}

}  // namespace troupe::engine
