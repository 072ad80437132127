#pragma once

#include <optional>
#include <string>
#include <vector>

#include "actors/endpoint.hpp"
#include "messages/errors.hpp"

namespace troupe::apps {

enum class Role { local, scheduler, worker, check, plan };

struct NodeArguments {
  Role role = Role::local;
  std::string job;
  std::vector<std::string> overrides;
  bool overwrite = false;
  actors::Endpoint endpoint;  ///< the scheduler's
  double connect_timeout_seconds = 60;

  // From the local role to its children.
  int announce_descriptor = -1;
  bool job_is_run = false;  ///< `job` is a run's folder, and stands for the job that it began with
  int local_index = -1;
  std::string job_digest;
};

/// Empty once it has answered --help or --version. Throws `InputError`.
std::optional<NodeArguments> parse_node_arguments(int argc, char** argv);

/// Supervises a scheduler and its workers, which all die with it.
ExitStatus run_local(const NodeArguments& arguments);
ExitStatus run_scheduler(const NodeArguments& arguments);
ExitStatus run_worker(const NodeArguments& arguments);
ExitStatus run_check(const NodeArguments& arguments);
ExitStatus run_plan(const NodeArguments& arguments);

}  // namespace troupe::apps
