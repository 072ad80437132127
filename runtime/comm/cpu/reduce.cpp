#include "runtime/comm/cpu/reduce.hpp"

#include <array>
#include <type_traits>

#include "runtime/comm/elements.hpp"

namespace troupe::comm {
namespace {

struct Task {
  std::span<const std::byte* const> sources;
  std::byte* output;
  std::size_t count;
  int divisor;
};

/// The type that elements are combined in.
template <class Element>
using Value = std::conditional_t<std::is_class_v<Element>, float, Element>;

template <Reduction reduction, class T>
[[gnu::always_inline]] inline T combine(T one, T other) {
  if constexpr (reduction == Reduction::min) {
    return other < one || other != other ? other : one;  // a NaN wins
  } else if constexpr (reduction == Reduction::max) {
    return other > one || other != other ? other : one;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return static_cast<T>(combine<reduction, std::make_unsigned_t<T>>(one, other));  // to wrap
  } else {
    return static_cast<T>(reduction == Reduction::product ? one * other : one + other);
  }
}

/// `width` elements from `at` on. A fixed width lets the compiler keep them in vector registers
/// across the sources, so each element is loaded once and stored once.
template <class Element, Reduction reduction, std::size_t width>
[[gnu::always_inline]] inline void reduce_run(const Task& task, std::size_t at) {
  using T = Value<Element>;
  std::array<T, width> values;
  const auto* first = reinterpret_cast<const Element*>(task.sources[0]) + at;
  for (std::size_t i = 0; i < width; ++i) values[i] = first[i];
  for (const std::byte* source : task.sources.subspan(1)) {
    const auto* next = reinterpret_cast<const Element*>(source) + at;
    for (std::size_t i = 0; i < width; ++i) values[i] = combine<reduction, T>(values[i], next[i]);
  }
  if constexpr (reduction == Reduction::average) {
    using Divisor = std::common_type_t<T, int>;
    for (auto& value : values) value = static_cast<T>(value / static_cast<Divisor>(task.divisor));
  }
  auto* output = reinterpret_cast<Element*>(task.output) + at;
  for (std::size_t i = 0; i < width; ++i) output[i] = static_cast<Element>(values[i]);
}

template <class Element, Reduction reduction>
[[gnu::always_inline]] inline void reduce_all(const Task task) {
  constexpr std::size_t width = 128 / sizeof(Value<Element>);
  std::size_t at = 0;
  for (; at + width <= task.count; at += width) reduce_run<Element, reduction, width>(task, at);
  for (; at < task.count; ++at) reduce_run<Element, reduction, 1>(task, at);
}

#ifdef __x86_64__
template <class Element, Reduction reduction>
[[gnu::target("avx2")]] void reduce_with_avx2(const Task& task) {
  reduce_all<Element, reduction>(task);
}
#endif

template <class Element, Reduction reduction>
void reduce_with_best_vectors(const Task& task) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return reduce_with_avx2<Element, reduction>(task);
#endif
  reduce_all<Element, reduction>(task);
}

/// Booleans are bytes of 0 or 1, so "or" is their maximum and "and" their minimum.
Reduction on_booleans(Reduction reduction) {
  const bool any = reduction == Reduction::sum || reduction == Reduction::max;
  return any ? Reduction::max : Reduction::min;
}

}  // namespace

void Reducer::operator()(std::span<const std::byte* const> sources, std::byte* output,
                         std::size_t bytes) const {
  visit_element(type, [&]<class Element>(Element) {
    const Task task = {sources, output, bytes / sizeof(Element), divisor};
    switch (type == DataType::boolean ? on_booleans(reduction) : reduction) {
      case Reduction::sum:
        return reduce_with_best_vectors<Element, Reduction::sum>(task);
      case Reduction::average:
        return reduce_with_best_vectors<Element, Reduction::average>(task);
      case Reduction::product:
        return reduce_with_best_vectors<Element, Reduction::product>(task);
      case Reduction::min:
        return reduce_with_best_vectors<Element, Reduction::min>(task);
      case Reduction::max:
        return reduce_with_best_vectors<Element, Reduction::max>(task);
    }
  });
}

}  // namespace troupe::comm
