#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/comm/buffer.hpp"

namespace troupe::comm {

/// The elements of a contiguous tensor on any device. The tensor must outlive the operation.
/// Throws `std::invalid_argument` for any other layout, or a type that groups do not carry.
Buffer buffer_of(const at::Tensor& tensor);

/// The same memory as bytes, which suits a tensor of any type that is only to be moved.
Buffer bytes_of(const at::Tensor& tensor);

at::ScalarType scalar_type_of(DataType type);

}  // namespace troupe::comm
