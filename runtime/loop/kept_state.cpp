#include "runtime/loop/kept_state.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>
#include <stdexcept>

#include <ATen/ops/empty.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"

namespace troupe::loop {
namespace {

bool is_among(const std::vector<at::Tensor>& tensors, const at::Tensor& tensor) {
  return std::ranges::any_of(tensors, [&](const at::Tensor& one) { return one.is_same(tensor); });
}

std::string describe(const at::Tensor& tensor) {
  return concat(tensor.scalar_type(), " of shape [", join(tensor.sizes()), ']');
}

at::Tensor archive_of(const torch::optim::Optimizer& optimizer) {
  torch::serialize::OutputArchive archive;
  optimizer.save(archive);
  std::ostringstream stream;
  archive.save_to(stream);
  at::Tensor bytes = at::empty({std::ssize(stream.view())}, at::kByte);
  std::memcpy(bytes.data_ptr(), stream.view().data(), bytes.nbytes());
  return bytes;
}

void load_archive(torch::optim::Optimizer& optimizer, const at::Tensor& bytes) {
  torch::serialize::InputArchive archive;
  // Its writer may have had another GPU, or none.
  archive.load_from(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes(),
                    optimizer.param_groups().front().params().front().device());
  optimizer.load(archive);
}

}  // namespace

void KeptState::add(torch::nn::Module& module, const std::string& name) {
  const std::string prefix = checkpoint::model_key(name.empty() ? "" : name + '.');
  for (const auto& parameter : module.named_parameters()) {
    add_tensor(prefix + parameter.key(), parameter.value());
    if (!parameter->requires_grad()) frozen_[prefix + parameter.key()] = parameter.value();
  }
  for (const auto& buffer : module.named_buffers()) {
    add_tensor(prefix + buffer.key(), buffer.value());
    buffers_.push_back(buffer.value());
  }
}

void KeptState::add(torch::optim::Optimizer& optimizer, const std::string& name) {
  const auto& groups = optimizer.param_groups();
  if (groups.empty() || groups.front().params().empty()) {
    throw std::invalid_argument("the optimizer " + quote(name) + " has no parameters");
  }
  if (!optimizers_.emplace(checkpoint::optimizer_key("archive", name), &optimizer).second) {
    throw std::invalid_argument("two optimizers are kept as " + quote(name) + "; name each");
  }
}

void KeptState::add(const at::Tensor& tensor, const std::string& name) {
  if (name.empty()) throw std::invalid_argument("a tensor is kept with an empty name");
  const bool is_trained = tensor.defined() && tensor.requires_grad();
  add_tensor(is_trained ? checkpoint::model_key(name) : "state/" + name, tensor);
}

void KeptState::add_tensor(const std::string& key, const at::Tensor& tensor) {
  const auto refuse = [&](const char* cause) { return std::invalid_argument(quote(key) + cause); };
  if (!tensor.defined()) throw refuse(" is undefined");
  if (tensor.layout() != at::kStrided || tensor.is_complex() || tensor.is_quantized()) {
    throw refuse(" is sparse, complex or quantized, and so cannot be kept");
  }
  if (!tensor.is_leaf()) throw refuse(" is computed from others; keep those, or detach it");
  if (!tensors_.emplace(key, tensor).second) throw refuse(" is kept twice; name each module");
  if (tensor.requires_grad() && !is_among(trained_, tensor)) trained_.push_back(tensor);
}

void KeptState::check() const {
  if (trained_.empty()) {
    throw std::invalid_argument("nothing that requires a gradient is kept; call keep(model)");
  }
  for (const auto& [key, optimizer] : optimizers_) {
    for (const auto& group : optimizer->param_groups()) {
      for (const at::Tensor& parameter : group.params()) {
        if (!parameter.requires_grad() || is_among(trained_, parameter)) continue;
        throw std::invalid_argument(
            concat(quote(key), " steps a parameter that is not kept, a ", describe(parameter)));
      }
    }
  }
}

void KeptState::check_frozen() const {
  for (const auto& [key, parameter] : frozen_) {
    if (!parameter.grad().defined()) continue;
    throw std::invalid_argument(quote(key) + " has a gradient, but was frozen when it was kept");
  }
}

checkpoint::TensorMap KeptState::capture() const {
  checkpoint::TensorMap state;
  for (const auto& [key, tensor] : tensors_) {
    state[key] = at::empty(tensor.sizes(), tensor.scalar_type()).copy_(tensor.detach());
  }
  for (const auto& [key, optimizer] : optimizers_) state[key] = archive_of(*optimizer);
  return state;
}

void KeptState::adopt(const checkpoint::TensorMap& state) {
  for (const auto& [key, tensor] : tensors_) {
    const auto found = state.find(key);
    if (found == state.end()) {
      if (!key.starts_with(checkpoint::model_key(""))) continue;
      throw InputError("the checkpoint has no " + quote(key));
    }
    if (found->second.sizes() != tensor.sizes()) {
      throw InputError(concat("the checkpoint's ", quote(key), " is a ", describe(found->second),
                              ", but the loop keeps a ", describe(tensor)));
    }
    tensor.detach().copy_(found->second);
  }
  for (const auto& [key, optimizer] : optimizers_) {
    try {
      if (state.contains(key)) load_archive(*optimizer, state.at(key));
    } catch (const c10::Error& error) {
      throw InputError(concat("the checkpoint's ", quote(key),
                              " does not fit the loop's optimizer: ", headline_of(error)));
    }
  }
}

}  // namespace troupe::loop
