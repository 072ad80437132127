#include "runtime/plan/schedule.hpp"

#include <algorithm>
#include <array>
#include <deque>

#include "messages/text.hpp"

namespace troupe::plan {
namespace {

using Kind = Instruction::Kind;

/// A stage's passes of one kind, in order: it takes a round of as many micro-batches as there are
/// stages through each of its chunks in turn. The last round is filled up with micro-batches that
/// do not exist.
Instructions passes(Kind kind, const Pipeline& pipeline, int stage, Span micro_batches) {
  const int own_chunks = pipeline.chunks_per_stage();
  Instructions list;
  for (std::int64_t round = micro_batches.begin; round < micro_batches.end;
       round += pipeline.stages) {
    for (int turn = 0; turn < own_chunks; ++turn) {
      const int own_chunk = kind == Kind::forward ? turn : own_chunks - 1 - turn;
      for (int place = 0; place < pipeline.stages; ++place) {
        list.push_back(
            {kind, static_cast<int>(round + place), own_chunk * pipeline.stages + stage});
      }
    }
  }
  return list;
}

/// Leaving passes out of a schedule cannot make it deadlock, so this is how any count works.
void drop_fillers(Instructions& list, Span micro_batches) {
  std::erase_if(list, [&](const Instruction& one) { return one.micro_batch >= micro_batches.end; });
}

/// How many forward passes a stage runs ahead of its backward passes.
std::size_t lead_of(const Pipeline& pipeline, int stage, std::size_t forwards) {
  const std::size_t later_stages = pipeline.stages - 1 - stage;
  if (pipeline.schedule == Schedule::gpipe) return forwards;
  if (pipeline.chunks_per_stage() == 1) return later_stages;
  return 2 * later_stages + pipeline.chunks - pipeline.stages;
}

/// ZB-H1 of Qi et al., "Zero Bubble Pipeline Parallelism". Stage s runs its weight gradients s
/// micro-batches late, where they fill what would be its idle time at the end of the step. No stage
/// then holds more micro-batches than the first does under 1F1B.
Instructions split_backward_passes(const Instructions& whole, int stage) {
  Instructions list;
  std::deque<Instruction> owed;
  for (const Instruction& instruction : whole) {
    list.push_back(instruction);
    if (instruction.kind != Kind::backward) continue;
    list.back().kind = Kind::backward_inputs;
    owed.push_back({Kind::backward_weights, instruction.micro_batch, instruction.chunk});
    if (std::ssize(owed) > stage) {
      list.push_back(owed.front());
      owed.pop_front();
    }
  }
  list.insert(list.end(), owed.begin(), owed.end());
  return list;
}

}  // namespace

Instructions training_schedule(const Pipeline& pipeline, int stage, Span micro_batches) {
  const Instructions forwards = passes(Kind::forward, pipeline, stage, micro_batches);
  const Instructions backwards = passes(Kind::backward, pipeline, stage, micro_batches);
  const std::size_t lead = std::min(lead_of(pipeline, stage, forwards.size()), forwards.size());

  Instructions list;
  std::size_t forward = 0;
  std::size_t backward = 0;
  while (forward < lead) list.push_back(forwards[forward++]);  // fill the pipeline
  while (forward < forwards.size()) {                          // one forward, one backward
    list.push_back(forwards[forward++]);
    list.push_back(backwards[backward++]);
  }
  while (backward < backwards.size()) list.push_back(backwards[backward++]);  // drain it

  drop_fillers(list, micro_batches);
  return pipeline.schedule == Schedule::zero_bubble ? split_backward_passes(list, stage) : list;
}

Instructions evaluation_schedule(const Pipeline& pipeline, int stage, Span micro_batches) {
  const std::int64_t between_flushes = 8 * pipeline.stages;
  Instructions list;
  for (std::int64_t first = micro_batches.begin; first < micro_batches.end;
       first += between_flushes) {
    const Span part{first, std::min(first + between_flushes, micro_batches.end)};
    const Instructions forwards = passes(Kind::forward, pipeline, stage, part);
    list.insert(list.end(), forwards.begin(), forwards.end());
    list.push_back({Kind::flush});
  }
  drop_fillers(list, micro_batches);
  return list;
}

std::vector<Instructions> all_stages(decltype(&training_schedule) schedule,
                                     const Pipeline& pipeline, Span micro_batches) {
  std::vector<Instructions> lists(pipeline.stages);
  for (int stage = 0; stage < pipeline.stages; ++stage) {
    lists[stage] = schedule(pipeline, stage, micro_batches);
  }
  return lists;
}

std::string describe(const Instruction& instruction) {
  if (instruction.kind == Kind::flush) return "flush";
  constexpr std::array names = {
      "forward", "backward",     "backward (inputs)", "backward (weights)",
      "flush",   "idle forward", "idle backward"};
  return concat(names[static_cast<std::size_t>(instruction.kind)], " of micro-batch ",
                instruction.micro_batch, " in chunk ", instruction.chunk);
}

}  // namespace troupe::plan
