#include "runtime/plan/schedule.hpp"

namespace troupe::plan {

constexpr auto forward = Instruction::Kind::forward;
constexpr auto backward = Instruction::Kind::backward;

Instructions training_schedule(Span micro_batches) {
  Instructions instructions;
  for (auto number = static_cast<int>(micro_batches.begin); number < micro_batches.end; ++number) {
    instructions.push_back({forward, number});
    instructions.push_back({backward, number});
  }
  return instructions;
}

Instructions evaluation_schedule(Span micro_batches) {
  Instructions instructions;
  for (auto number = static_cast<int>(micro_batches.begin); number < micro_batches.end; ++number) {
    instructions.push_back({forward, number});
  }
  return instructions;
}

}  // namespace troupe::plan
