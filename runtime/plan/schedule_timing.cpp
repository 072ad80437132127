#include "runtime/plan/schedule_timing.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "messages/text.hpp"

namespace troupe::plan {
namespace {

using Kind = Instruction::Kind;

struct Transfer {
  int micro_batch;
  std::int64_t sent_at;
};

using Queue = std::deque<Transfer>;

class ScheduleTimer {
 public:
  ScheduleTimer(const Pipeline& pipeline, const std::vector<Instructions>& lists)
      : pipeline_(pipeline),
        lists_(lists),
        outputs_(pipeline.chunks),
        gradients_(pipeline.chunks),
        in_flight_(lists.size()) {
    result_.stages.resize(lists.size());
  }

  ScheduleTiming run() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (int stage = 0; stage < pipeline_.stages; ++stage) {
        while (next_of(stage) && try_next(stage)) moved = true;
      }
    }
    check_end();
    return std::move(result_);
  }

 private:
  const Instruction* next_of(int stage) const {
    const std::size_t done = result_.stages[stage].times.size();
    return done < lists_[stage].size() ? &lists_[stage][done] : nullptr;
  }

  bool try_next(int stage) {
    const Instruction& instruction = *next_of(stage);
    ScheduleTiming::Stage& record = result_.stages[stage];
    std::int64_t start = record.times.empty() ? 0 : record.times.back().end;
    if (instruction.kind == Kind::flush) {
      if (!has_delivered_all(stage)) return false;
      record.times.push_back({start, start});
      return true;
    }
    if (instruction.chunk % pipeline_.stages != stage || instruction.chunk >= pipeline_.chunks) {
      fail(stage, "but does not hold that chunk");
    }

    const std::vector<Queue*> sources = sources_of(instruction);
    if (std::ranges::any_of(sources, &Queue::empty)) return false;
    for (Queue* source : sources) {
      if (source->front().micro_batch != instruction.micro_batch) {
        fail(stage, concat("but micro-batch ", source->front().micro_batch, " arrives first"));
      }
      start = std::max(start, source->front().sent_at);
      source->pop_front();
    }
    record_progress(stage, instruction);

    const std::int64_t end = start + (instruction.kind == Kind::backward ? 2 : 1);
    for (Queue* sink : sinks_of(instruction)) sink->push_back({instruction.micro_batch, end});
    record.times.push_back({start, end});
    record.busy += end - start;
    result_.length = std::max(result_.length, end);
    return true;
  }

  // `outputs_[c]` and `gradients_[c]` hold what chunk c has sent and its neighbour not yet taken.

  std::vector<Queue*> sources_of(const Instruction& instruction) {
    const int chunk = instruction.chunk;
    const bool is_last = chunk + 1 == pipeline_.chunks;
    if (instruction.kind == Kind::forward) {
      if (chunk == 0) return {};
      if (is_last) return {&outputs_[chunk - 1], &targets_};
      return {&outputs_[chunk - 1]};
    }
    if (instruction.kind == Kind::backward_weights || is_last) return {};
    return {&gradients_[chunk + 1]};
  }

  std::vector<Queue*> sinks_of(const Instruction& instruction) {
    const int chunk = instruction.chunk;
    if (instruction.kind == Kind::forward) {
      if (chunk + 1 == pipeline_.chunks) return {};
      if (chunk == 0) return {&outputs_[chunk], &targets_};
      return {&outputs_[chunk]};
    }
    if (instruction.kind == Kind::backward_weights || chunk == 0) return {};
    return {&gradients_[chunk]};
  }

  bool has_delivered_all(int stage) const {
    for (int chunk = stage; chunk < pipeline_.chunks; chunk += pipeline_.stages) {
      if (!outputs_[chunk].empty() || !gradients_[chunk].empty()) return false;
    }
    return stage > 0 || targets_.empty();
  }

  /// A micro-batch goes forward, then backward either whole or in its two halves.
  void record_progress(int stage, const Instruction& instruction) {
    const auto [entry, is_new] =
        last_done_.try_emplace({instruction.chunk, instruction.micro_batch}, instruction.kind);
    const Kind before = std::exchange(entry->second, instruction.kind);
    const Kind needed =
        instruction.kind == Kind::backward_weights ? Kind::backward_inputs : Kind::forward;
    if (instruction.kind == Kind::forward ? !is_new : is_new || before != needed) {
      fail(stage, "which is out of turn for that micro-batch");
    }
    trains_ |= instruction.kind != Kind::forward;
    if (instruction.kind == Kind::backward_inputs) return;
    in_flight_[stage] += instruction.kind == Kind::forward ? 1 : -1;
    int& most = result_.stages[stage].most_in_flight;
    most = std::max(most, in_flight_[stage]);
  }

  void check_end() const {
    std::vector<std::string> waits;
    for (int stage = 0; stage < pipeline_.stages; ++stage) {
      if (next_of(stage))
        waits.push_back(concat("stage ", stage, " at ", describe(*next_of(stage))));
    }
    if (!waits.empty()) throw ScheduleError("the schedule deadlocks, with " + join(waits));
    for (int stage = 0; stage < pipeline_.stages; ++stage) {
      if (!has_delivered_all(stage) || (trains_ && in_flight_[stage] > 0)) {
        throw ScheduleError(concat("the schedule leaves work of stage ", stage, " unfinished"));
      }
    }
  }

  [[noreturn]] void fail(int stage, const std::string& cause) const {
    throw ScheduleError(concat("stage ", stage, " runs ", describe(*next_of(stage)), ", ", cause));
  }

  const Pipeline& pipeline_;
  const std::vector<Instructions>& lists_;
  std::vector<Queue> outputs_;
  std::vector<Queue> gradients_;
  Queue targets_;
  std::map<std::pair<int, int>, Kind> last_done_;
  std::vector<int> in_flight_;
  bool trains_ = false;
  ScheduleTiming result_;
};

}  // namespace

ScheduleTiming time_schedule(const Pipeline& pipeline, const std::vector<Instructions>& lists) {
  return ScheduleTimer(pipeline, lists).run();
}

}  // namespace troupe::plan
