#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <tuple>
#include <vector>

namespace troupe::plan {

/// Cuts `costs` into `parts` runs, none empty, so that the dearest is as cheap as can be. Returns
/// the length of each run. There must be at least as many costs as parts.
inline std::vector<std::int64_t> balance(const std::vector<double>& costs, int parts) {
  /// The best way to cut some first costs into some runs.
  struct Cut {
    double dearest = INFINITY;
    double squares = 0;  ///< among equals, the more even cut wins
    std::size_t last_run = 0;
  };
  std::vector best(parts + 1, std::vector<Cut>(costs.size() + 1));
  best[0][0].dearest = 0;
  for (int runs = 1; runs <= parts; ++runs) {
    for (std::size_t count = 1; count <= costs.size(); ++count) {
      Cut& kept = best[runs][count];
      double cost = 0;
      for (std::size_t length = 1; length <= count; ++length) {
        cost += costs[count - length];
        const Cut& before = best[runs - 1][count - length];
        const Cut cut{std::max(before.dearest, cost), before.squares + cost * cost, length};
        if (std::tie(cut.dearest, cut.squares) < std::tie(kept.dearest, kept.squares)) kept = cut;
      }
    }
  }

  std::vector<std::int64_t> lengths(parts);
  for (std::size_t count = costs.size(); parts > 0; --parts) {
    const std::size_t length = best[parts][count].last_run;
    lengths[parts - 1] = static_cast<std::int64_t>(length);
    count -= length;
  }
  return lengths;
}

/// Gives each item, the largest first, to the part that has the least so far. Returns their parts.
inline std::vector<int> deal_by_size(const std::vector<std::int64_t>& sizes, int parts) {
  std::vector<std::size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t item) { return sizes[item]; });
  std::vector<std::int64_t> loads(std::min<std::size_t>(parts, sizes.size()));
  std::vector<int> part_of(sizes.size());
  for (const std::size_t item : order) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += sizes[item];
    part_of[item] = static_cast<int>(lightest - loads.begin());
  }
  return part_of;
}

}  // namespace troupe::plan
