#include <algorithm>
#include <random>

#include "runtime/cluster/self.hpp"
#include "runtime/plan/ranks.hpp"
#include "runtime/scheduler/host_assignment.hpp"
#include "runtime/scheduler/layout.hpp"
#include "runtime/scheduler/membership.hpp"
#include "runtime/scheduler/recovery_plan.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::tests {
namespace {

/// The ids by global rank, as the scheduler's own classes give them.
std::vector<MemberId> table_after(const std::vector<Member>& arrivals, const Mesh& mesh) {
  const job::Job job;
  scheduler::Membership membership(job.cluster, "");
  scheduler::RecoveryPlanner planner;
  for (const Member& member : arrivals) {
    membership.add({member}, {});
    membership.mark_ready({member.id});
    if (member.role != worker_role) continue;
    planner.ask(member);
    planner.record({.member = member.id});
  }
  std::vector<Member> workers;
  for (const scheduler::Seat& seat : planner.seat(mesh, {})) workers.push_back(seat.member);
  membership.seat(workers);
  std::vector<MemberId> ids;
  for (const auto& rows : {membership.rows(), membership.helper_rows()}) {
    for (const RankedMember& row : rows) {
      CHECK(row.global_rank == std::ssize(ids));
      ids.push_back(row.member.id);
    }
  }
  return ids;
}

TEST_CASE("the rank table is by role, host and local index, whatever the order of arrival") {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    std::mt19937_64 random(seed);
    const Mesh mesh{static_cast<int>(random() % 5 + 1), static_cast<int>(random() % 3 + 1)};
    std::vector<Member> members;
    std::vector<MemberId> expected;
    for (const auto& [role, count] : {std::pair<std::string, int>(worker_role, mesh.size()),
                                      std::pair<std::string, int>(sampler_role, random() % 4)}) {
      int machine = 0;  // two in a row have one name
      for (int index = 0; index < count; ++index) {
        machine += static_cast<int>(random() % 2);
        members.push_back({.id = expected.emplace_back(random()),
                           .role = role,
                           .host = std::string(1, static_cast<char>('a' + machine / 2)),
                           .local_index = index,
                           .site = {.machine = static_cast<std::uint64_t>(machine)}});
      }
    }
    for (int order = 0; order < 5; ++order) {
      std::ranges::shuffle(members, random);
      REQUIRE_MESSAGE(table_after(members, mesh) == expected, "seed ", seed);
    }
  }
}

TEST_CASE("cores and GPUs that a launcher gives to one process are that one's alone") {
  std::vector<Member> workers = {{1, worker_role, "a", 0, 1, 8, {{"one"}}, {.core_set = 1}},
                                 {2, worker_role, "a", 1, 2, 8, {{"other"}}, {.core_set = 2}}};
  const auto second_plan = [&] {
    return scheduler::lay_out(small_job({"cluster.workers=2"}), small_facts(),
                              plan::rank_in_order(workers))
        .plans[1];
  };
  CHECK((second_plan().threads == 8 && second_plan().gpu == 0 && !second_plan().shares_gpu));

  for (Member& worker : workers)
    worker = {worker.id, worker_role, "a",          0,
              1,         8,           some_gpus(4), {.gpu = 4 - static_cast<int>(worker.id)}};
  CHECK((second_plan().threads == 4 && second_plan().gpu == 2));
}

TEST_CASE("a worker that reached its scheduler by loopback is advertised as the others see that") {
  const std::vector<Member> workers = {
      {.id = 1, .host = "a", .site = {.address = "127.0.0.1", .scheduler_address = "127.0.1.1"}},
      {.id = 2, .host = "b", .site = {.address = "10.0.0.2", .scheduler_address = "10.0.0.1"}}};
  CHECK(scheduler::lay_out(small_job({"cluster.workers=2"}), small_facts(),
                           plan::rank_in_order(workers))
            .addresses == std::vector<std::string>{"10.0.0.1", "10.0.0.2"});
}

TEST_CASE("hosts get workers by their GPUs, and take over another's only if the job would stop") {
  scheduler::HostAssignment assignment(3);
  const auto counts = [&] {
    std::vector<std::int64_t> workers;
    for (const events::Staffing& own : assignment.take())
      workers.push_back(count_of(own.wanted, worker_role));
    return workers;
  };
  for (int host = 0; host < 3; ++host) assignment.set_reachable(host, host != 1);
  assignment.on({.wanted = {{worker_role, 3}}, .fewest_workers = 1});
  CHECK(counts() == std::vector<std::int64_t>{1, 1, 1});
  assignment.on({.wanted = {{worker_role, 3}}, .fewest_workers = 3});
  CHECK(counts() == std::vector<std::int64_t>{2, 0, 1});

  assignment.set_size(0, 4);
  assignment.set_size(1, 2);
  assignment.on({.wanted = {{worker_role, 7}}});
  CHECK(counts() == std::vector<std::int64_t>{0, 0, 0});
  assignment.set_reachable(1, true);
  CHECK(counts() == std::vector<std::int64_t>{4, 2, 1});
}

TEST_CASE("with no cluster, a process is worker 0 of 1 and waits for nobody") {
  const cluster::Place place = cluster::own_place();
  CHECK((place.role == worker_role && place.trainer_rank() == 0 && place.global_rank == 0));
  CHECK((place.size() == 1 && place.count_of(sampler_role) == 0));
  cluster::wait_at_role_barrier();
  check_contains(
      message_from<std::invalid_argument>([] { cluster::Place{sampler_role}.trainer_rank(); }),
      "a sampler does not train");
}

}  // namespace
}  // namespace troupe::tests
