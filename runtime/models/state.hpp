#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <troupe/sharding.hpp>

namespace troupe::models {

using Shape = std::vector<std::int64_t>;

/// Fills a whole CPU tensor. The generator is keyed by the seed and the tensor's name.
using Initializer = std::function<void(at::Tensor&, at::Generator&)>;

Initializer constant(double value);
Initializer uniform(double bound);
Initializer normal(double deviation);

/// A named tensor of a model. A layer declares it; the trainer gives it memory and values later.
struct Variable {
  std::string name;
  Shape shape;  ///< of the whole, as it is saved
  Initializer initializer;
  at::ScalarType type = at::kFloat;
  std::optional<Sharding> sharding;  ///< if each shard holds only a block

  at::Tensor value;  ///< this worker's block
  /// Marks a buffer of data norm's sums, which is not written by a forward pass. That leaves its
  /// `additions`, and a trainer with tables adds up those of all workers.
  bool is_summed = false;
  at::Tensor additions;
  bool is_frozen = false;  ///< marks a parameter that is not trained, whatever the job says
  /// Its further names in a PyTorch module that ties it. It is saved under each.
  std::vector<std::string> aliases;
};

/// A variable that is trained.
struct Parameter : Variable {
  at::Tensor gradient;  ///< its place in a bucket; undefined if it is frozen
  /// Whether `gradient` holds something of this step. The first write replaces what is there, so
  /// no pass over memory is spent on zeroing it.
  bool has_gradient = false;
  /// Optional: gives `gradient` memory, before that first write.
  std::function<void()> make_room;

  /// To be called before each write to `gradient`. Tells whether there is something to add to.
  bool begin_write();

  void add_gradient(const at::Tensor& part);
  /// Takes what autograd has left in `value`, if anything, and adds that times `weight`.
  void collect_gradient(double weight = 1);
  /// Adds `left x right`, less any rows of padding. It takes no temporary if that has none, and is
  /// float32.
  void add_product_to_gradient(const at::Tensor& left, const at::Tensor& right);
};

/// What one layer got when it declared a parameter: that itself, or a twin with the same memory and
/// a gradient of its own.
struct Use {
  Parameter* parameter;
  Parameter* original;
};

/// The variables of the layers that one worker holds, in the order of their declaration.
class State {
 public:
  explicit State(int shard = 0, int shards = 1, at::Device device = at::kCPU)
      : shard_(shard), shards_(shards), device_(device) {}

  /// Declaring a name again gives the same parameter, which ties the weights.
  Parameter& parameter(Variable declaration);
  /// A variable that forward passes update, such as a running mean.
  Variable& buffer(Variable declaration);

  /// From here on a name that an earlier layer has declared gives a twin. To be called before each
  /// layer, or never.
  void begin_layer_apart() { layer_start_ = uses_.size(); }
  /// The names of the parameters that were declared since the last call.
  std::vector<std::string> take_declared() { return std::exchange(declared_, {}); }
  /// Empty unless layers are kept apart.
  const std::vector<Use>& uses() const { return uses_; }

  std::deque<Parameter>& parameters() { return parameters_; }
  const std::deque<Parameter>& parameters() const { return parameters_; }
  std::deque<Variable>& buffers() { return buffers_; }
  /// The parameters, then the buffers.
  std::vector<Variable*> variables();

  int shard() const { return shard_; }
  int shards() const { return shards_; }
  /// Where the values will be.
  at::Device device() const { return device_; }
  Shape local_shape(const Variable& variable) const;

 private:
  Parameter& find_or_add(Variable declaration);

  int shard_;
  int shards_;
  at::Device device_;
  std::deque<Parameter> parameters_;
  std::deque<Variable> buffers_;
  std::optional<std::size_t> layer_start_;  ///< in `uses_`
  std::vector<std::string> declared_;
  std::vector<Use> uses_;
  std::deque<Parameter> twins_;
};

}  // namespace troupe::models
