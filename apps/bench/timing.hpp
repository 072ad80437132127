#pragma once

// How an operation is timed. The Open MPI program that Troupe is compared with shares it.

#include <algorithm>
#include <chrono>
#include <vector>

namespace troupe::bench {

inline double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

/// The microseconds that `operation` takes when all ranks repeat it for about `seconds`: the
/// slowest rank's median over batches, each long enough for the clock not to matter.
/// `greatest` gives the maximum of a number over all ranks.
template <class Operation, class Greatest>
double median_microseconds(const Operation& operation, const Greatest& greatest, double seconds) {
  constexpr double batch_microseconds = 200;
  const auto sample = [&](int batches, int calls) {
    std::vector<double> times(batches);
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call) operation();
      const auto elapsed = std::chrono::steady_clock::now() - start;
      time = std::chrono::duration<double, std::micro>(elapsed).count() / calls;
    }
    return greatest(median(std::move(times)));
  };

  const double estimate = std::max(sample(5, 1), 0.01);  // and the warm-up
  const int calls = std::max(static_cast<int>(batch_microseconds / estimate), 1);
  return sample(std::max(static_cast<int>(seconds * 1e6 / (estimate * calls)), 9), calls);
}

}  // namespace troupe::bench
