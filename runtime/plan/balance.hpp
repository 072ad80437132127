#pragma once

#include <cstdint>
#include <vector>

namespace troupe::plan {

/// Cuts `costs` into `parts` runs, none empty, so that the dearest is as cheap as can be. Returns
/// the length of each run. There must be at least as many costs as parts.
std::vector<std::int64_t> balance(const std::vector<double>& costs, int parts);

/// Gives each item, the largest first, to the part that has the least so far. Returns their parts.
std::vector<int> deal_by_size(const std::vector<std::int64_t>& sizes, int parts);

}  // namespace troupe::plan
