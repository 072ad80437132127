#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <ATen/core/Tensor.h>

#include "runtime/checkpoint/checksum.hpp"

namespace troupe::checkpoint {

using TensorMap = std::map<std::string, at::Tensor>;

/// The tensors of a safetensors file. They are read-only views that keep it mapped.
/// Throws `InputError`.
TensorMap read_tensors(const std::filesystem::path& path);

/// One of them. The mapping ends with the tensor, so a reader of one after another never holds more
/// of the file than that.
at::Tensor read_tensor(const std::filesystem::path& path, const std::string& name);

/// Writes and syncs a safetensors file. The tensors may be on any device.
Checksum write_tensors(const std::filesystem::path& path, const TensorMap& tensors);

}  // namespace troupe::checkpoint
