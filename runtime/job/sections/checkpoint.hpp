#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace troupe::job {

/// A number of steps, or else a time.
struct Period {
  std::optional<std::int64_t> steps;
  double seconds = 0;
};

enum class Goal { automatic, lowest, highest };

struct Checkpoint {
  Period every{.seconds = 600};
  std::int64_t keep = 3;
  std::string best;  ///< the metric whose best checkpoint is kept too
  Goal goal = Goal::automatic;
  double grace = 30;
  std::filesystem::path from;
};

}  // namespace troupe::job
