#include "runtime/comm/tensors/buffer.hpp"

#include <array>
#include <stdexcept>

#include "messages/text.hpp"

namespace troupe::comm {

Buffer buffer_of(const at::Tensor& tensor) {
  const auto bytes = bytes_of(tensor);
  for (const auto type : data_types) {
    if (scalar_type_of(type) == tensor.scalar_type()) {
      return {bytes.data, bytes.count / size_of(type), type};
    }
  }
  throw std::invalid_argument(concat("groups do not carry tensors of ", tensor.scalar_type()));
}

Buffer bytes_of(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided) {
    throw std::invalid_argument("groups carry only dense tensors");
  }
  if (!tensor.is_contiguous()) {
    throw std::invalid_argument(concat("a tensor of shape ", tensor.sizes(), " and strides ",
                                       tensor.strides(), " is not contiguous"));
  }
  return {tensor.data_ptr(), tensor.nbytes(), DataType::uint8};
}

at::ScalarType scalar_type_of(DataType type) {
  constexpr std::array<at::ScalarType, data_types.size()> scalar_types = {
      at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kInt, at::kLong, at::kByte, at::kBool};
  return scalar_types.at(static_cast<std::size_t>(type));
}

}  // namespace troupe::comm
