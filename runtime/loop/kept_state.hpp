#pragma once

#include <map>
#include <string>
#include <vector>

#include <troupe/loop.hpp>

#include "runtime/checkpoint/tensor_file.hpp"

namespace troupe::loop {

/// The state that a loop has registered, under the keys that checkpoints give it. It refers to the
/// user's own tensors. A mistake in a registration throws `std::invalid_argument`.
class KeptState {
 public:
  void add(torch::nn::Module& module, const std::string& name);
  void add(torch::optim::Optimizer& optimizer, const std::string& name);
  void add(const at::Tensor& tensor, const std::string& name);
  /// Once all has been added.
  void check() const;

  /// All but the optimizers' state.
  const checkpoint::TensorMap& tensors() const { return tensors_; }
  /// Those that required a gradient when they were added, each once.
  const std::vector<at::Tensor>& trained() const { return trained_; }
  /// Those of the modules, which a forward pass may change.
  const std::vector<at::Tensor>& buffers() const { return buffers_; }
  /// Throws if a parameter that was frozen has a gradient, which would stay one worker's own.
  void check_frozen() const;

  /// A copy of everything, on the CPU. An optimizer is the bytes of its own archive.
  checkpoint::TensorMap capture() const;
  /// Takes the values that `state` has. Throws `InputError` if they do not fit.
  void adopt(const checkpoint::TensorMap& state);

 private:
  void add_tensor(const std::string& key, const at::Tensor& tensor);

  checkpoint::TensorMap tensors_;
  checkpoint::TensorMap frozen_;
  std::vector<at::Tensor> trained_;
  std::vector<at::Tensor> buffers_;
  std::map<std::string, torch::optim::Optimizer*> optimizers_;
};

}  // namespace troupe::loop
