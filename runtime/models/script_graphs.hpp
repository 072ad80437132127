#pragma once

// What is read from, or changed in, the code of a TorchScript module.

#include <memory>
#include <set>
#include <string>

#include <torch/csrc/jit/api/module.h>

namespace troupe::models {

/// A copy of a method, with all that it calls, for another device than the CPU that loaded it.
std::unique_ptr<torch::jit::Function> on_device(const torch::jit::Method& method,
                                                at::Device device);

/// The quoted names of the parameters and plain attributes that a forward pass both reads and
/// writes.
std::set<std::string> state_outside_buffers(const torch::jit::Module& module);

}  // namespace troupe::models
