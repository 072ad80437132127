#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include <ATen/core/Tensor.h>

#include "runtime/checkpoint/checksum.hpp"
#include "runtime/checkpoint/safetensors.hpp"

namespace troupe::checkpoint {

using TensorMap = std::map<std::string, at::Tensor>;

/// The tensors of a safetensors file. They are read-only views that keep it mapped.
/// Throws `InputError`.
TensorMap read_tensors(const std::filesystem::path& path);

/// One of them. The mapping ends with the tensor, so a reader of one after another never holds more
/// of the file than that.
at::Tensor read_tensor(const std::filesystem::path& path, const std::string& name);

/// The same, of a file that is open. Its pages leave the process's memory when it ends.
at::Tensor tensor_in(const std::shared_ptr<SafetensorsFile>& file, const RawTensor& raw);

/// The type and the shape of a tensor, and its bytes if it is contiguous and on the CPU.
RawTensor raw_tensor_of(const at::Tensor& tensor);

/// Writes and syncs a safetensors file. The tensors may be on any device.
Checksum write_tensors(const std::filesystem::path& path, const TensorMap& tensors);

}  // namespace troupe::checkpoint
