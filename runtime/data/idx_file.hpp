#pragma once

#include <filesystem>

#include <ATen/core/Tensor.h>

namespace troupe::data {

/// The array in an IDX file, the format of MNIST, plain or gzipped. Throws `InputError`.
at::Tensor read_idx(const std::filesystem::path& path);

}  // namespace troupe::data
