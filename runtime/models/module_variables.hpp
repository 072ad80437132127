#pragma once

// Lets a module that owns its tensors, from torch::nn or TorchScript, train on the trainer's.

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/models/model.hpp"

namespace troupe::models {

/// A parameter or a buffer of a module, under its name in the whole model's `state_dict`.
struct ModuleTensor {
  std::string name;
  at::Tensor tensor;
  bool is_parameter = false;
  std::optional<Sharding> sharding;
};

using ModuleTensors = std::vector<ModuleTensor>;

/// What is known of the variables of all of a model's modules. It holds no weights for long, so a
/// worker needs memory only for its own layers. Once it is filled, any thread may use it.
class ModuleCatalog : public std::enable_shared_from_this<ModuleCatalog> {
 public:
  /// Lists a module's tensors, and ties those that share their memory. `make_again` gives them with
  /// their initial values, when those are needed. Throws `InputError`, as does `tie`.
  void add(const ModuleTensors& tensors, std::function<ModuleTensors()> make_again);
  void tie(const std::string& name, const std::string& original);

  /// Whether `add` saw a tensor of this name and shape.
  bool lists(const ModuleTensor& own) const;
  /// The first of the names that a variable has. An unknown name is its own.
  const std::string& original_of(const std::string& name) const;
  Variable declaration_of(const std::string& name);

  /// Frees the initial values that nobody has asked for.
  void drop_initial_values();

 private:
  struct Entry {
    Variable variable;
    bool is_parameter = false;
    std::size_t maker = 0;
    at::Tensor kept;  ///< the initial value of a mask or of indices, which every trial asks for
  };

  const Entry& parameter_named(const std::string& name) const;
  at::Tensor take_initial_value(const std::string& name);

  std::map<std::string, Entry> entries_;
  std::map<std::string, std::string> originals_;  ///< by each further name
  std::vector<std::function<ModuleTensors()>> makers_;
  std::mutex mutex_;
  NamedTensors initial_values_;  ///< what is left of the module that was made last
};

/// Takes a tensor's memory and history, and leaves the object that a module refers to.
void hollow_out(const at::Tensor& tensor);

/// Makes the tensors of one instance of a module stand for variables of the state.
class ModuleBinding {
 public:
  ModuleBinding(State& state, std::shared_ptr<ModuleCatalog> catalog, const ModuleTensors& tensors);

  /// To be called before each forward pass: the variables get their values only after the layer is
  /// made, and may get others later.
  void refresh();

 private:
  struct Link {
    at::Tensor own;
    const Variable* variable;
    at::Tensor bound;  ///< the value that `own` stands for
  };

  std::shared_ptr<ModuleCatalog> catalog_;
  std::vector<Link> links_;
};

}  // namespace troupe::models
