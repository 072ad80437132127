#pragma once

// Reaches all fields of a plain struct, so that no serializer can forget one.

#include <cstddef>
#include <tuple>
#include <type_traits>

namespace troupe {

template <class T>
concept PlainStruct = std::is_class_v<T> && std::is_aggregate_v<T>;

namespace detail {

struct AnyField {
  template <class T>
  operator T() const;
};

/// The most initializers that `T` takes.
template <class T, class... Fields>
constexpr std::size_t count_fields() {
  if constexpr (requires { T{Fields{}..., AnyField{}}; }) {
    return count_fields<T, Fields..., AnyField>();
  } else {
    return sizeof...(Fields);
  }
}

}  // namespace detail

/// A tuple of references to the fields of `value`.
template <PlainStruct T>
auto fields_of(T& value) {
  constexpr std::size_t count = detail::count_fields<std::remove_const_t<T>>();
#define TROUPE_TIE(N, ...)        \
  if constexpr (count == (N)) {   \
    auto& [__VA_ARGS__] = value;  \
    return std::tie(__VA_ARGS__); \
  }
  if constexpr (count == 0) return std::tie();
  TROUPE_TIE(1, a)
  TROUPE_TIE(2, a, b)
  TROUPE_TIE(3, a, b, c)
  TROUPE_TIE(4, a, b, c, d)
  TROUPE_TIE(5, a, b, c, d, e)
  TROUPE_TIE(6, a, b, c, d, e, f)
  TROUPE_TIE(7, a, b, c, d, e, f, g)
  TROUPE_TIE(8, a, b, c, d, e, f, g, h)
  TROUPE_TIE(9, a, b, c, d, e, f, g, h, i)
  TROUPE_TIE(10, a, b, c, d, e, f, g, h, i, j)
  TROUPE_TIE(11, a, b, c, d, e, f, g, h, i, j, k)
  TROUPE_TIE(12, a, b, c, d, e, f, g, h, i, j, k, l)
  TROUPE_TIE(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  TROUPE_TIE(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  TROUPE_TIE(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
#undef TROUPE_TIE
  static_assert(count <= 15, "add a line above");
}

}  // namespace troupe
