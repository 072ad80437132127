#include "runtime/comm/cpu/reduce.hpp"

#include <algorithm>
#include <array>
#include <cmath>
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

template <class T>
[[gnu::always_inline]] inline bool is_nan(T value) {
  return std::is_floating_point_v<T> && std::isnan(value);
}

template <Reduction reduction, class T>
[[gnu::always_inline]] inline T combine(T one, T other) {
  if constexpr (reduction == Reduction::min) {
    return other < one || is_nan(other) ? other : one;  // a NaN wins
  } else if constexpr (reduction == Reduction::max) {
    return other > one || is_nan(other) ? other : one;
  } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return static_cast<T>(combine<reduction, std::make_unsigned_t<T>>(one, other));  // to wrap
  } else {
    return static_cast<T>(reduction == Reduction::product ? one * other : one + other);
  }
}

/// `results` may be `one` or `other`: each element is read before it is written.
template <Reduction reduction, class One, class Element, class Result>
[[gnu::always_inline]] inline void combine_all(const One* one, const Element* other,
                                               Result* results, std::size_t count, int divisor) {
  using T = Value<Element>;
  // The body is a call because a class object declared in it would stop the vectoriser.
  const auto combine_at = [=](std::size_t i) __attribute__((always_inline)) {
    T value = combine<reduction, T>(one[i], other[i]);
    if constexpr (reduction == Reduction::average) {
      value = static_cast<T>(value / static_cast<std::common_type_t<T, int>>(divisor));
    }
    results[i] = static_cast<Result>(value);
  };
#pragma omp simd
  for (std::size_t i = 0; i < count; ++i) combine_at(i);
}

template <class Element, Reduction reduction>
[[gnu::always_inline]] inline void reduce_all(const Task& task) {
  const auto source = [&](std::size_t index) {
    return reinterpret_cast<const Element*>(task.sources[index]);
  };
  auto* output = reinterpret_cast<Element*>(task.output);
  const auto last = task.sources.size() - 1;
  if (last == 1) {
    return combine_all<reduction>(source(0), source(1), output, task.count, task.divisor);
  }

  // Partial results stay in the first-level cache, in the wider type, and are not divided.
  constexpr auto partly = reduction == Reduction::average ? Reduction::sum : reduction;
  std::array<Value<Element>, 1024> partial;
  for (std::size_t at = 0; at < task.count; at += partial.size()) {
    const auto count = std::min(partial.size(), task.count - at);
    combine_all<partly>(source(0) + at, source(1) + at, partial.data(), count, 1);
    for (std::size_t index = 2; index < last; ++index) {
      combine_all<partly>(partial.data(), source(index) + at, partial.data(), count, 1);
    }
    combine_all<reduction>(partial.data(), source(last) + at, output + at, count, task.divisor);
  }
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
