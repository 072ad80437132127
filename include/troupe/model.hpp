#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <torch/nn/module.h>
#include <troupe/tensors.hpp>

namespace troupe {

/// A module and its forward pass, which is one of the two.
struct Layer {
  std::shared_ptr<torch::nn::Module> module;
  /// From all that the layer before gave, to all that the next one gets.
  std::function<NamedTensors(const NamedTensors&)> forward;
  /// Gets `output`, or else `input`, or else the only tensor, and gives `output`. Any other tensors
  /// pass by.
  std::function<at::Tensor(const at::Tensor&)> transform;

  template <class Module>
  Layer(const std::shared_ptr<Module>& own) : module(own) {
    if constexpr (requires(const NamedTensors& inputs) {
                    { own->forward(inputs) } -> std::same_as<NamedTensors>;
                  }) {
      forward = [own](const NamedTensors& inputs) { return own->forward(inputs); };
    } else {
      transform = [own](const at::Tensor& input) -> at::Tensor { return own->forward(input); };
    }
  }

  template <class Module>
  Layer(const torch::nn::ModuleHolder<Module>& holder) : Layer(holder.ptr()) {}
};

/// The shape of what a sparse table gives for one sample.
struct LookupShape {
  std::int64_t slots = 0;
  std::int64_t features = 0;
};

/// Takes the description of a model: an ordered list of layers, between any two of which a
/// pipeline may be cut.
class Model {
 public:
  /// Appends a layer. `make` returns a new module each time, as a holder such as
  /// `torch::nn::Linear` or as a `std::shared_ptr`. It is kept, and called wherever the layer is
  /// needed, so it must capture by value. The module's `weight` is saved as `name.weight`.
  virtual void add(const std::string& name, std::function<Layer()> make) = 0;

  /// Appends the layer `Module(arguments...)`.
  template <class Module, class... Arguments>
  void emplace(const std::string& name, Arguments... arguments) {
    add(name, [=]() -> Layer {
      if constexpr (std::derived_from<Module, torch::nn::Module>) {
        return std::make_shared<Module>(arguments...);
      } else {
        return Module(arguments...);
      }
    });
  }

  /// Makes the parameter `name` the same one as `original`. Both layers must have been added.
  virtual void tie(const std::string& name, const std::string& original) = 0;

  /// Which tensors of the batch the first layer gets. The default is `input`.
  virtual void set_inputs(std::vector<std::string> names) = 0;

  /// Gives the first layer a further input, `table`, of the shape [samples, slots, features]: for
  /// each slot of the batch's `keys`, the sum of its keys' rows in a sparse table of that name.
  virtual LookupShape look_up(const std::string& table, std::int64_t width,
                              const std::string& keys = "keys") = 0;

  /// The shape of that tensor in one training sample.
  virtual std::vector<std::int64_t> shape_of(const std::string& name) const = 0;

 protected:
  ~Model() = default;
};

}  // namespace troupe
