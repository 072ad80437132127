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

}  // namespace
}  // namespace troupe::tests
