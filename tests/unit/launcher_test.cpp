#include "runtime/cluster/launcher.hpp"

#include <map>

#include "messages/errors.hpp"
#include "tests/support/checks.hpp"

namespace troupe::tests {
namespace {

using Variables = std::map<std::string, std::string>;

cluster::Launch launch_with(const Variables& variables,
                            const std::optional<os::Endpoint>& given = {}) {
  const auto environment = [&](const std::string& name) -> std::optional<std::string> {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  };
  return cluster::read_launch(environment, given);
}

std::string error_with(const Variables& variables) {
  return message_from<InputError>([&] { launch_with(variables); });
}

TEST_CASE("torchrun's port is left to it, and its variables come before those of Slurm around it") {
  Variables variables = {{"RANK", "5"},
                         {"WORLD_SIZE", "8"},
                         {"LOCAL_RANK", "1"},
                         {"MASTER_ADDR", "fd00::1"},
                         {"MASTER_PORT", "29500"},
                         {"SLURM_PROCID", "1"},
                         {"SLURM_NTASKS", "2"}};
  const cluster::Launch launch = launch_with(variables);
  CHECK((launch.rank == 5 && launch.size == 8 && launch.local_rank == 1));
  CHECK(launch.rendezvous_endpoint->to_string() == "[fd00::1]:19527");

  variables["LOCAL_WORLD_SIZE"] = "8";
  CHECK(launch_with(variables).rendezvous_endpoint->to_string() == "127.0.0.1:19527");
  CHECK(launch_with(variables, os::Endpoint{"head", 7}).rendezvous_endpoint->to_string() ==
        "head:7");
}

TEST_CASE("Slurm's ranks meet on the first node of the step, at a port of that step's own") {
  Variables variables = {{"SLURM_PROCID", "3"},
                         {"SLURM_NTASKS", "16"},
                         {"SLURM_STEP_NUM_TASKS", "4"},
                         {"SLURM_LOCALID", "1"},
                         {"SLURM_JOB_ID", "123456"},
                         {"SLURM_STEP_ID", "2"},
                         {"SLURM_JOB_NODELIST", "gpu[01-16]"}};
  CHECK(launch_with(variables).size == 4);
  const Variables firsts = {{"gpu[07-09,12],login", "gpu07"},
                            {"a,b[1-2]", "a"},
                            {"r[2,4]n[003-009]-ib", "r2n003-ib"},
                            {"only[5]", "only5"}};
  for (const auto& [list, first] : firsts) {
    variables["SLURM_STEP_NODELIST"] = list;
    CHECK(launch_with(variables).rendezvous_endpoint->to_string() == first + ":24562");
  }
}

TEST_CASE("a batch script that lacks srun is told so") {
  Variables variables = {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}, {"ENVIRONMENT", "BATCH"}};
  check_contains(error_with(variables), "put srun before the command");
  variables["SLURM_NTASKS"] = "1";
  CHECK(launch_with(variables).size == 1);
}

TEST_CASE("Paddle's variables give the local rank and the GPU") {
  Variables variables = {{"PADDLE_TRAINER_ID", "2"},
                         {"PADDLE_TRAINERS_NUM", "3"},
                         {"PADDLE_TRAINER_ENDPOINTS", "10.0.0.1:6170,10.0.0.2:6170,10.0.0.2:6171"},
                         {"PADDLE_CURRENT_ENDPOINT", "10.0.0.2:6171"},
                         {"FLAGS_selected_gpus", "3"}};
  const cluster::Launch launch = launch_with(variables);
  CHECK((launch.rank == 2 && launch.local_rank == 1 && launch.gpu == 3));
  CHECK(launch.rendezvous_endpoint->to_string() == "10.0.0.1:6170");

  variables["PADDLE_TRAINER_ID"] = "1";
  check_contains(error_with(variables), "but trainer 1 has '10.0.0.2:6170'");
}

TEST_CASE("with no launcher a process is rank 0 of 1, and half a launcher is an error") {
  CHECK(launch_with({}).size == 1);
  check_contains(error_with({{"RANK", "0"}}), "WORLD_SIZE is not set");
  check_contains(error_with({{"WORLD_SIZE", "2"}}), "RANK is not set");
  check_contains(error_with({{"RANK", "2"}, {"WORLD_SIZE", "2"}}), "from 0 to 1, not '2'");
  check_contains(error_with({{"OMPI_COMM_WORLD_RANK", "0"}, {"OMPI_COMM_WORLD_SIZE", "2"}}),
                 "--scheduler HOST:PORT");
}

TEST_CASE("endpoints") {
  for (const std::string text : {"node-7.example.org:1", "10.1.2.3:65535", "[fd00::2]:0"}) {
    CHECK(os::Endpoint::parse("--listen", text).to_string() == text);
  }
  for (const std::string text :
       {"node", ":1", "::1:80", "[::1]", "a:65536", "a b:1", "http://a:1"}) {
    check_contains(message_from<InputError>([&] { os::Endpoint::parse("--listen", text); }),
                   "--listen '");
  }
}

}  // namespace
}  // namespace troupe::tests
