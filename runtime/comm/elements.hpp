#pragma once

// The C++ type behind each `DataType`. Conversions have no branches, so that loops over them
// vectorise.

#include <bit>
#include <cstdint>
#include <stdexcept>

#include "runtime/comm/buffer.hpp"

namespace troupe::comm {

/// IEEE 754 binary16. Conversion from `float` rounds to nearest, ties to even.
class Float16 {
 public:
  Float16() = default;

  explicit Float16(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = bits & 0x7fff'ffffU;
    // Next to 0.5 a float's last place is that of a subnormal half, so this addition rounds it.
    const auto subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F);
    std::uint32_t half = (magnitude - rebias + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    half = magnitude < std::bit_cast<std::uint32_t>(0x1p-14F) ? subnormal & 0x7ffU : half;
    half = magnitude >= std::bit_cast<std::uint32_t>(0x1p16F) ? 0x7c00U : half;
    half = magnitude > 0x7f80'0000U ? 0x7e00U : half;
    bits_ = static_cast<std::uint16_t>(half | ((bits >> 16) & 0x8000U));
  }

  operator float() const {
    const std::int32_t magnitude = bits_ & 0x7fff;
    const auto subnormal = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    std::uint32_t bits = (magnitude << 13) + (magnitude >= 0x7c00 ? 2 * rebias : rebias);
    bits = magnitude < 0x400 ? subnormal : bits;
    return std::bit_cast<float>(bits | ((bits_ & 0x8000U) << 16));
  }

 private:
  static constexpr std::uint32_t rebias = (127U - 15U) << 23;

  std::uint16_t bits_;
};

/// The upper half of a `float`. Conversion rounds to nearest, ties to even.
class BFloat16 {
 public:
  BFloat16() = default;

  explicit BFloat16(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
    bits_ = static_cast<std::uint16_t>((bits & 0x7fff'ffffU) > 0x7f80'0000U ? 0x7fc0U : rounded);
  }

  operator float() const { return std::bit_cast<float>(std::uint32_t{bits_} << 16); }

 private:
  std::uint16_t bits_;
};

/// Calls `visitor` with a value of the C++ type that stores `type`. A boolean is a byte, 0 or 1.
template <class Visitor>
auto visit_element(DataType type, const Visitor& visitor) {
  switch (type) {
    case DataType::float32:
      return visitor(float{});
    case DataType::float64:
      return visitor(double{});
    case DataType::float16:
      return visitor(Float16{});
    case DataType::bfloat16:
      return visitor(BFloat16{});
    case DataType::int32:
      return visitor(std::int32_t{});
    case DataType::int64:
      return visitor(std::int64_t{});
    case DataType::uint8:
    case DataType::boolean:
      return visitor(std::uint8_t{});
  }
  throw std::invalid_argument("not a data type");
}

}  // namespace troupe::comm
