#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>

#include "runtime/comm/group.hpp"
#include "runtime/data/source.hpp"
#include "runtime/job/job.hpp"
#include "runtime/models/state.hpp"

namespace troupe::models {

/// Weight gradients that a backward pass has left for later.
using DeferredWork = std::vector<std::function<void()>>;

/// What a layer may know of the pass that it is in.
struct Context {
  bool training = false;
  comm::Group* shards = nullptr;  ///< null unless `cluster.shards` is above 1
  /// Null unless the schedule splits backward passes. It lives as long as this micro-batch.
  DeferredWork* deferred = nullptr;
  at::Device device = at::kCPU;
  std::uint64_t key = 0;  ///< of this step, micro-batch and layer
  /// The loss's `classes_of_rows`, in a sharded last layer whose scores nothing else will read.
  at::Tensor classes;
  std::optional<at::Generator> seeded;

  /// The source of all of this layer's random draws.
  const at::Generator& generator();
};

/// The unit that a model is cut into. It declares its variables when it is made, and reads their
/// values only in `forward`.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual NamedTensors forward(const NamedTensors& inputs, Context& context) = 0;
};

/// A layer from one tensor, whatever its name, to one named "output".
class SimpleLayer : public Layer {
 public:
  NamedTensors forward(const NamedTensors& inputs, Context& context) final {
    return {{"output", transform(inputs.begin()->second, context)}};
  }

 private:
  virtual at::Tensor transform(const at::Tensor& input, Context& context) = 0;
};

/// Layers are made on demand, so that a worker builds only its own.
struct LayerRecipe {
  std::string name;
  std::function<std::unique_ptr<Layer>(State&)> make;
};

/// The recipe for `LayerType(state, arguments...)`.
template <class LayerType, class... Arguments>
LayerRecipe recipe(std::string name, Arguments... given) {
  return {std::move(name), [... arguments = std::move(given)](State& state) {
            return std::make_unique<LayerType>(state, arguments...);
          }};
}

/// A sparse table that a model reads. Its first layer gets an input of the table's name, of the
/// shape [samples, slots, features]: the sum of the rows of each slot's keys.
struct Lookup {
  std::string table;
  std::int64_t width = 0;      ///< of a row; the features are two more with `cvm = "features"`
  std::string field = "keys";  ///< int64, with a `data::Column` for each slot; 0 is padding
};

struct Model {
  std::vector<LayerRecipe> layers;
  std::vector<std::string> inputs = {"input"};  ///< what the first layer gets of the batch
  std::vector<Lookup> lookups;
  job::Path pretrained;  ///< optional: the starting weights, unless `model.init` names others
  /// Optional: the variable that a tensor in a file of weights is for, or none to pass it over.
  std::function<std::optional<std::string>(const std::string&)> variable_of;
  /// Optional: throws `InputError` if a data set holds inputs that the model cannot take.
  std::function<void(const data::IndexedSource&)> check;
  std::vector<std::string> notices;
};

/// Throws `InputError` if the job's model does not suit the training data.
using ModelFactory = std::function<Model(const job::Job&, const data::IndexedSource&)>;

/// What `model.kind` can name.
job::Registry<ModelFactory>& model_registry();

Model make_model(const job::Job& job, const data::IndexedSource& train);

/// Whether the model or the job keeps a parameter from being trained.
bool is_frozen(const job::Model& model, const Parameter& parameter);

/// The columns of a field of keys. If it names none, each of its values is a slot.
std::vector<data::Column> slots_in(const data::Field& keys);

/// How many values a slot has in the input that `lookup` gives.
std::int64_t features_of(const job::Job& job, const Lookup& lookup);

/// The tensors of `batch` with these names.
NamedTensors select(const NamedTensors& batch, const std::vector<std::string>& names);

/// Runs autograd from `roots`, if there are any. Where the model is the user's, a failure is a
/// `UserError`: its cause is a function of theirs, or a tensor that they changed in place.
void backward(const job::Job& job, const std::vector<at::Tensor>& roots,
              const std::vector<at::Tensor>& gradients);

}  // namespace troupe::models
