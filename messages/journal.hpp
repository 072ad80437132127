#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "messages/plan.hpp"

namespace troupe {

/// A scheduler's last decision. It is synced before it is announced, so that a scheduler that is
/// started again knows whose state is of this run's one history.
struct Journal {
  struct Entry {
    Member member;
    bool carries_state = false;  ///< from an earlier generation into this one
  };

  Generation generation = 0;   ///< 0 if nothing was ever decided
  Step step = 0;               ///< that the generation starts from
  std::vector<Entry> members;  ///< by rank
  std::int64_t wanted_workers = 0;
  std::vector<std::int64_t> net_map;  ///< how many layers each chunk has
  bool on_gpus = false;
  std::string job_hash;  ///< of every key of the job that the members have loaded

  bool began_on_cpus() const { return generation > 0 && !on_gpus; }
};

}  // namespace troupe
