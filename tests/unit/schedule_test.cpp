#include <algorithm>

#include "runtime/plan/schedule_timing.hpp"
#include "runtime/scheduler/job_shape.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::tests {
namespace {

using Kind = Instruction::Kind;

plan::ScheduleTiming time_step(const plan::Pipeline& pipeline, int micro_batches) {
  return plan::time_schedule(
      pipeline, plan::all_stages(plan::training_schedule, pipeline, {3, 3 + micro_batches}));
}

TEST_CASE("every schedule does all its work, for any number of stages and micro-batches") {
  for (int stages = 2; stages <= 8; ++stages) {
    for (const plan::Pipeline pipeline : {plan::Pipeline{Schedule::gpipe, stages, stages},
                                          {Schedule::one_forward_one_backward, stages, stages},
                                          {Schedule::zero_bubble, stages, stages},
                                          {Schedule::interleaved, stages, 2 * stages},
                                          {Schedule::interleaved, stages, 3 * stages}}) {
      for (int micro_batches = 0; micro_batches <= 3 * stages + 1; ++micro_batches) {
        for (const auto& stage : time_step(pipeline, micro_batches).stages) {
          CHECK(stage.busy == 3 * micro_batches * pipeline.chunks_per_stage());
        }
        const plan::ScheduleTiming evaluation = plan::time_schedule(
            pipeline,
            plan::all_stages(plan::evaluation_schedule, pipeline, {0, 7 * micro_batches}));
        CHECK(evaluation.stages.back().busy == 7 * micro_batches * pipeline.chunks_per_stage());
      }
    }
  }
}

TEST_CASE("schedules have the idle shares and the memory of their papers") {
  const plan::ScheduleTiming gpipe = time_step({Schedule::gpipe, 4, 4}, 8);
  CHECK(gpipe.idle_share(0) == doctest::Approx(3.0 / 11));
  CHECK(gpipe.stages[3].most_in_flight == 8);

  const plan::ScheduleTiming alternating = time_step({Schedule::one_forward_one_backward, 4, 4}, 8);
  CHECK(alternating.idle_share(0) == doctest::Approx(3.0 / 11));
  CHECK(alternating.stages[0].most_in_flight == 4);
  CHECK(alternating.stages[3].most_in_flight == 1);

  CHECK(time_step({Schedule::interleaved, 4, 8}, 8).idle_share(0) == doctest::Approx(3.0 / 19));

  const plan::ScheduleTiming split = time_step({Schedule::zero_bubble, 4, 4}, 8);
  CHECK(split.idle_share(0) == doctest::Approx(1.0 / 9));
  for (const auto& stage : split.stages) CHECK(stage.most_in_flight == 4);
}

TEST_CASE("the checker rejects schedules that would hang or go wrong") {
  const plan::Pipeline pipeline{Schedule::one_forward_one_backward, 2, 2};
  const auto error_after = [&](auto damage) {
    auto lists = plan::all_stages(plan::training_schedule, pipeline, {0, 2});
    damage(lists[0], lists[1]);
    return message_from<plan::ScheduleError>([&] { plan::time_schedule(pipeline, lists); });
  };
  // The first stage's list is F0 F1 B0 B1, and the second's F0 B0 F1 B1.
  check_contains(error_after([](Instructions& first, Instructions& second) {
                   std::swap(first[1], first[2]);
                   std::swap(second[1], second[2]);
                 }),
                 "deadlocks, with stage 0 at backward of micro-batch 0 in chunk 0, stage 1 at "
                 "forward of micro-batch 1");
  check_contains(
      error_after([](Instructions& first, Instructions&) { std::swap(first[0], first[1]); }),
      "but micro-batch 1 arrives first");
  check_contains(error_after([](Instructions& first, Instructions&) { first.pop_back(); }),
                 "unfinished");
  check_contains(error_after([](Instructions& first, Instructions&) { first[1] = first[0]; }),
                 "out of turn");
  check_contains(error_after([](Instructions& first, Instructions&) {
                   first.back().kind = Kind::backward_inputs;
                 }),
                 "unfinished");
}

std::vector<int> layer_counts(const scheduler::JobShape& shape) {
  std::vector<int> counts(shape.plan.net_map.size());
  std::ranges::transform(shape.plan.net_map, counts.begin(), &Chunk::layers);
  return counts;
}

TEST_CASE("a model is cut by time, by parameters, or as the user says") {
  job::Facts facts = small_facts(6);
  facts.layers[0].seconds = 5;
  facts.layers[5].parameters["0.weight"] = 40;
  const auto shape_with = [&](const std::string& setting) {
    return scheduler::shape_of(small_job({"cluster.workers=4", "cluster.stages=2", setting}), facts,
                               4);
  };
  CHECK(layer_counts(shape_with("cluster.balance=time")) == std::vector{1, 5});
  CHECK(layer_counts(shape_with("cluster.balance=parameters")) == std::vector{5, 1});
  CHECK(layer_counts(shape_with("cluster.net_map=[2, 4]")) == std::vector{2, 4});

  const WorkerPlan plan = shape_with("cluster.schedule=interleaved").plan;
  CHECK(plan.net_map.size() == 4);
  CHECK(plan.micro_batch == 1);
  REQUIRE(plan.ties.size() == 1);
  REQUIRE(plan.ties[0].parameters.size() == 1);
  CHECK(plan.ties[0].parameters[0].name == "0.weight");

  check_contains(message_from<InputError>([&] { shape_with("cluster.net_map=[2, 3]"); }),
                 "must list 2 layer counts that add up to 6");
  facts.layers.resize(1);
  check_contains(message_from<InputError>([&] { shape_with("seed=0"); }),
                 "the model has 1 layer, too few for 2 stages");
}

}  // namespace
}  // namespace troupe::tests
