#pragma once

#include <cstring>
#include <map>
#include <sstream>
#include <stdexcept>

#include <ATen/ops/empty.h>
#include <torch/optim/optimizer.h>

#include "runtime/training/state/kept_state.hpp"

namespace troupe::library {

/// The optimizers of a loop. Each is saved as the bytes of its own archive.
class KeptOptimizers {
 public:
  void add(torch::optim::Optimizer& optimizer, const std::string& name) {
    const auto& groups = optimizer.param_groups();
    if (groups.empty() || groups.front().params().empty()) {
      throw std::invalid_argument("the optimizer " + quote(name) + " has no parameters");
    }
    if (!by_key_.emplace(checkpoint::optimizer_key("archive", name), &optimizer).second) {
      throw std::invalid_argument("two optimizers are kept as " + quote(name) + "; name each");
    }
  }

  /// Throws `std::invalid_argument` if one steps a parameter that is not kept.
  void check(const training::KeptState& kept) const {
    for (const auto& [key, optimizer] : by_key_) {
      for (const auto& group : optimizer->param_groups()) {
        for (const at::Tensor& parameter : group.params()) {
          if (!parameter.requires_grad() || kept.is_trained(parameter)) continue;
          throw std::invalid_argument(concat(quote(key), " steps a parameter that is not kept, a ",
                                             parameter.scalar_type(), " of shape [",
                                             join(parameter.sizes()), ']'));
        }
      }
    }
  }

  checkpoint::TensorMap save() const {
    checkpoint::TensorMap state;
    for (const auto& [key, optimizer] : by_key_) {
      torch::serialize::OutputArchive archive;
      optimizer->save(archive);
      std::ostringstream stream;
      archive.save_to(stream);
      state[key] = at::empty({std::ssize(stream.view())}, at::kByte);
      std::memcpy(state[key].data_ptr(), stream.view().data(), stream.view().size());
    }
    return state;
  }

  void load(const checkpoint::TensorMap& state) const {
    for (const auto& [key, optimizer] : by_key_) {
      if (!state.contains(key)) continue;
      try {
        torch::serialize::InputArchive archive;
        // Its writer may have had another GPU, or none.
        archive.load_from(static_cast<const char*>(state.at(key).const_data_ptr()),
                          state.at(key).nbytes(),
                          optimizer->param_groups().front().params().front().device());
        optimizer->load(archive);
      } catch (const c10::Error& error) {
        throw InputError(concat("the checkpoint's ", quote(key),
                                " does not fit the loop's optimizer: ", headline_of(error)));
      }
    }
  }

 private:
  std::map<std::string, torch::optim::Optimizer*> by_key_;
};

}  // namespace troupe::library
