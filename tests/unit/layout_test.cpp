#include "runtime/control/layout.hpp"

#include "runtime/plan/ranks.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::tests {
namespace {

control::Layout two_workers(int cores, int gpus, const std::string& setting = "seed=0") {
  return control::lay_out(small_job({"cluster.workers=2", setting}), small_facts(),
                          plan::assign_ranks({{1, worker_role, "a", 0, 1, cores, gpus},
                                              {2, worker_role, "a", 1, 2, cores, gpus}}));
}

TEST_CASE("workers divide their host's cores") {
  CHECK(two_workers(1, 0).plans[1].threads == 1);
  CHECK(two_workers(8, 0).plans[1].threads == 4);
  CHECK(!two_workers(8, 0).plans[1].spare_core);
  CHECK(two_workers(8, 0, "cluster.threads=3").plans[1].spare_core);
}

TEST_CASE("GPUs are used when each worker can have one, and never dropped in silence") {
  CHECK(two_workers(8, 2).plans[1].gpu == 1);
  CHECK(two_workers(8, 2, "cluster.transport=gloo").plans[1].gpu == -1);
  CHECK(two_workers(8, 0).notices.empty());

  const control::Layout too_few = two_workers(8, 1);
  CHECK(too_few.plans[0].gpu == -1);
  check_contains(too_few.notices.at(0), "a has 1 GPU for 2 workers");
  check_contains(message_from<InputError>([] { two_workers(8, 1, "cluster.device=cuda"); }),
                 "worker 1 needs cuda:1, but a has 1 usable GPU");

  CHECK(two_workers(8, 4, "cluster.device=['cuda:3', 'cuda:2']").plans[0].gpu == 3);
  CHECK(two_workers(8, 1, "cluster.device=['cuda:0', 'cuda:0']").plans[0].shares_gpu);
}

TEST_CASE("a newcomer gets the GPU that is free, whatever its rank") {
  std::vector<Member> workers(3, {1, worker_role, "a", 0, 1, 8, 4});
  const job::Job job = small_job({"cluster.workers=4", "cluster.device=cuda"});
  CHECK(control::choose_gpus(job, plan::rank_in_order(workers), {1, 3, -1}) ==
        std::vector{1, 3, 0});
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
