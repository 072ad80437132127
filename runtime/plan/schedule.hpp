#pragma once

#include <string>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::plan {

/// Chunk c lies on stage c mod `stages`.
struct Pipeline {
  Schedule schedule = Schedule::one_forward_one_backward;
  int stages = 1;
  int chunks = 1;  ///< in all

  int chunks_per_stage() const { return chunks / stages; }
};

inline Pipeline pipeline_of(const WorkerPlan& worker) {
  return {worker.schedule, worker.mesh.stages, static_cast<int>(worker.net_map.size())};
}

/// One stage's instructions for a step, over any number of its replica's micro-batches.
Instructions training_schedule(const Pipeline& pipeline, int stage, Span micro_batches);

/// Forward passes only, flushed now and then so that no stage runs far ahead of the next.
Instructions evaluation_schedule(const Pipeline& pipeline, int stage, Span micro_batches);

/// The lists that one of those two gives, by stage.
std::vector<Instructions> all_stages(decltype(&training_schedule) schedule,
                                     const Pipeline& pipeline, Span micro_batches);

/// "forward of micro-batch 3 in chunk 1".
std::string describe(const Instruction& instruction);

}  // namespace troupe::plan
