#include "runtime/comm/buffer.hpp"

namespace troupe::comm {

std::string_view name_of(DataType type) {
  constexpr std::array<std::string_view, data_types.size()> names = {
      "float32", "float64", "float16", "bfloat16", "int32", "int64", "uint8", "bool"};
  return names.at(static_cast<std::size_t>(type));
}

std::string_view name_of(Reduction reduction) {
  constexpr std::array<std::string_view, reductions.size()> names = {"sum", "average", "product",
                                                                     "min", "max"};
  return names.at(static_cast<std::size_t>(reduction));
}

}  // namespace troupe::comm
