#pragma once

#include <string>
#include <vector>

#include "runtime/job/facts.hpp"

namespace troupe::report {

struct Canvas {
  int columns = 100;
  bool colour = false;
};

/// A table of the stages, a timeline of the first replica's step on a full batch, and the memory.
std::string draw_plan(const job::Job& job, const WorkerPlan& plan, const job::Facts& facts,
                      const Canvas& canvas);

/// The layers of a stage, as "stem to layer1.1 (3 layers), fc (1 layer)".
std::string layers_of(int stage, const std::vector<Chunk>& net_map,
                      const std::vector<std::string>& names);

}  // namespace troupe::report
