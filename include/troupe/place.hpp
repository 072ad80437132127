#pragma once

#include <map>
#include <string>

namespace troupe {

/// Where a process stands in its job. With no cluster it is worker 0 of 1. In one, it is a "spare"
/// until it has a rank. Ranks change when members come and go, so ask when one is needed.
struct Place {
  std::string role = "worker";
  int rank = 0;         ///< within its role
  int global_rank = 0;  ///< workers come first, then the other roles by name
  std::map<std::string, int> counts = {{"worker", 1}};

  int count_of(const std::string& of_role) const {
    return counts.contains(of_role) ? counts.at(of_role) : 0;
  }
  /// The processes of all roles.
  int size() const;
  /// Throws `std::invalid_argument` in a process that does not train.
  int trainer_rank() const;
};

}  // namespace troupe
