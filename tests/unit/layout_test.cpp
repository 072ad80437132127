#include "runtime/scheduler/layout.hpp"

#include "messages/text.hpp"
#include "runtime/plan/ranks.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::tests {
namespace {

scheduler::Layout two_workers(int cores, int gpus, const std::string& setting = "seed=0") {
  return scheduler::lay_out(
      small_job({"cluster.workers=2", setting}), small_facts(),
      plan::assign_ranks({{1, worker_role, "a", 0, 1, cores, some_gpus(gpus)},
                          {2, worker_role, "a", 1, 2, cores, some_gpus(gpus)}}));
}

scheduler::GpuChoice choice_among(const std::vector<std::vector<Gpu>>& seen,
                                  const std::vector<std::string>& settings = {},
                                  const scheduler::Precedent& precedent = {}) {
  std::vector<Member> workers;
  workers.reserve(seen.size());
  for (const std::vector<Gpu>& gpus : seen) workers.push_back({.host = "a", .gpus = gpus});
  return scheduler::choose_gpus(small_job(settings), plan::rank_in_order(workers), precedent);
}

TEST_CASE("workers divide their host's cores") {
  CHECK(two_workers(1, 0).plans[1].threads == 1);
  CHECK(two_workers(8, 0).plans[1].threads == 4);
  CHECK(!two_workers(8, 0).plans[1].spare_core);
  CHECK(two_workers(8, 0, "cluster.threads=3").plans[1].spare_core);
}

TEST_CASE("GPUs are used when each worker sees one, and never dropped in silence") {
  CHECK(two_workers(8, 2).plans[1].gpu == 1);
  CHECK(two_workers(8, 2).gpus == "2 GPUs (H100): cuda:0, cuda:1");
  CHECK(two_workers(8, 2).notices.empty());
  CHECK(two_workers(8, 2, "cluster.transport=gloo").plans[1].gpu == -1);
  CHECK(two_workers(8, 0).notices.empty());
  check_contains(two_workers(8, 8).notices.at(0), "uses 2 of 8 GPUs");

  const scheduler::Layout too_few = two_workers(8, 1);
  CHECK((too_few.plans[1].gpu == 0 && too_few.plans[1].shares_gpu));
  check_contains(too_few.notices.at(0), "2 workers take turns on 1 GPU");

  const scheduler::GpuChoice uneven = choice_among({some_gpus(1), {}});
  CHECK(uneven.ordinals == std::vector{-1, -1});
  check_contains(uneven.notices.at(0), "worker 1 on a has no GPU");
}

TEST_CASE("GPUs on several hosts are told that NCCL does not encrypt") {
  const auto notices_with = [](int gpus, const std::string& setting) {
    return scheduler::lay_out(small_job({"cluster.workers=2", setting}), small_facts(),
                              plan::assign_ranks({{1, worker_role, "a", 0, 1, 8, some_gpus(gpus)},
                                                  {2, worker_role, "b", 0, 2, 8, some_gpus(gpus)}}))
        .notices;
  };
  check_contains(join(notices_with(1, "seed=0")), "NCCL neither encrypts");
  CHECK(join(notices_with(1, "cluster.encrypt=false")).find("NCCL neither") == std::string::npos);
  CHECK(notices_with(0, "seed=0").empty());
}

TEST_CASE("a job may name its GPUs") {
  CHECK(two_workers(8, 4, "cluster.device=['cuda:3', 'cuda:2']").plans[0].gpu == 3);
  CHECK(two_workers(8, 1, "cluster.device=['cuda:0', 'cuda:0']").plans[0].shares_gpu);
  check_contains(message_from<InputError>([] { two_workers(8, 1, "cluster.device=cuda:1"); }),
                 "worker 0 needs cuda:1, but a has 1 usable GPU");
  check_contains(message_from<InputError>([] { two_workers(8, 0, "cluster.device=cuda"); }),
                 "worker 0 needs cuda:0, but a has 0 usable GPUs");
}

TEST_CASE("GPUs are told apart by their ids, whatever their ordinals") {
  const std::vector<Gpu> gpus = some_gpus(2);
  const scheduler::GpuChoice one_each = choice_among({{gpus[0]}, {gpus[1]}});
  CHECK(one_each.ordinals == std::vector{0, 0});
  CHECK((!one_each.is_shared && one_each.summary == "2 GPUs (H100)"));
  CHECK(choice_among({{gpus[1]}, {gpus[1]}}).is_shared);
  CHECK(choice_among({gpus, {gpus[1], gpus[0]}}).ordinals == std::vector{0, 0});
  CHECK(choice_among({gpus, {gpus[0]}}).ordinals == std::vector{1, 0});
}

TEST_CASE("a newcomer gets the GPU that is free, whatever its rank") {
  const std::vector seen(3, some_gpus(4));
  CHECK(choice_among(seen, {}, {.opened_gpus = {1, 3, -1}}).ordinals == std::vector{1, 3, 0});
  CHECK(choice_among(seen, {"cluster.workers=3", "cluster.device=['cuda:3', 'cuda:2', 'cuda:1']"},
                     {.opened_gpus = {2, 1, -1}})
            .ordinals == std::vector{2, 1, 3});
}

TEST_CASE("a reproducible run that began on CPUs stays on them") {
  const std::vector<std::string> settings = {"train.reproducible=true", "train.micro_batch=4"};
  CHECK(choice_among({some_gpus(1)}, settings).ordinals.at(0) == 0);
  CHECK(choice_among({some_gpus(1)}, settings, {.began_on_cpus = true}).ordinals.at(0) == -1);
  CHECK(choice_among({some_gpus(1)}, {}, {.began_on_cpus = true}).ordinals.at(0) == 0);
}

TEST_CASE("without cluster.workers there is one for each GPU that has work") {
  const auto workers_with = [](const std::string& setting, int gpus = 8) {
    return scheduler::workers_on(small_job({setting}), small_facts(), gpus);
  };
  CHECK(workers_with("seed=0") == 8);
  CHECK(workers_with("seed=0", 0) == 1);
  CHECK(workers_with("train.batch=3") == 3);
  CHECK(workers_with("train.micro_batch=8") == 2);
  CHECK(workers_with("train.batch=9") == 5);
  CHECK(scheduler::workers_on(small_job({"train.reproducible=true", "train.micro_batch=2"}),
                              small_facts(), 8, true) == 1);
  CHECK(workers_with("cluster.workers=2") == 2);
  CHECK(workers_with("cluster.cpu_workers=2", 1) == 1);
  CHECK(workers_with("cluster.cpu_workers=2", 0) == 2);
  CHECK(workers_with("cluster.stages=3") == 6);
  CHECK(workers_with("cluster.stages=3", 1) == 3);
  CHECK(workers_with("cluster.device=cpu") == 1);
  CHECK(workers_with("cluster.device=cuda:5") == 1);
  CHECK(workers_with("train.trainer=hogwild") == 1);
}

TEST_CASE("equal hosts are one run, and any order of hosts can be told") {
  const auto runs_of = [](const std::string& hosts) {
    std::vector<Member> workers;
    for (const char host : hosts) workers.push_back({.host = std::string(1, host)});
    const std::vector<HostRun> runs = plan::host_runs_of(plan::rank_in_order(workers));
    for (int rank = 0; rank < std::ssize(hosts); ++rank) {
      CHECK(plan::host_of(rank, runs) == hosts[rank] - 'a');
    }
    return runs.size();
  };
  CHECK(runs_of("aabbccdd") == 1);
  CHECK(runs_of("aabccdd") == 3);
  CHECK(runs_of("abacbbd") == 5);
}

}  // namespace
}  // namespace troupe::tests
