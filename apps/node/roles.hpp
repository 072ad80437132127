#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/errors.hpp"
#include "messages/plan.hpp"
#include "runtime/job/job.hpp"
#include "runtime/os/endpoint.hpp"
#include "runtime/worker/device_thread.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::apps {

enum class Role { local, scheduler, member, shared_server, agent, automatic, check, plan };

/// What a supervisor tells the members that it starts, or a launcher those that it does.
struct Placement {
  int local_index = -1;
  int agent = -1;
  int launcher_rank = -1;
  int launcher_size = 0;
  int gpu = -1;
  std::string job_digest;  ///< only a supervisor knows it
};

/// What a process gives its worker if it is a script's, and goes on after the job.
struct MemberHost {
  worker::DeviceThread* thread = nullptr;
  std::function<std::unique_ptr<worker::Trainer>(const job::Job&, Step last_step,
                                                 worker::ActivityBoard&)>
      make_trainer;
  std::function<void(const std::string&)> log;
  int gpu = -1;  ///< where its model is
};

struct NodeArguments {
  Role role = Role::local;
  std::string member_role = worker_role;
  std::string group;
  std::string job;
  std::vector<std::string> overrides;
  bool overwrite = false;
  std::string key;  ///< its file; a run has its own unless one is given
  std::optional<os::Endpoint> listen;
  std::optional<os::Endpoint> scheduler;
  double connect_timeout_seconds = 60;

  // From the local role to its scheduler.
  int announce_descriptor = -1;
  bool job_is_run = false;  ///< `job` is a run's folder, and stands for the job that it began with
  // From the Python package.
  bool job_is_script = false;  ///< `job` is the description of a `job::Script`
  /// Unless -1, the parent process is the first worker, and is told its arguments on this
  /// descriptor.
  int parent_descriptor = -1;
  const MemberHost* host = nullptr;

  Placement placement;
};

/// Empty once it has answered --help or --version. Throws `InputError`.
std::optional<NodeArguments> parse_node_arguments(int argc, char** argv);

/// Supervises a scheduler and its members, which all die with it. As a launcher's rank 0, it has
/// only one worker of its own.
ExitStatus run_local(const NodeArguments& arguments);
ExitStatus run_scheduler(NodeArguments arguments);
/// A worker, or a process of any other role that a job has.
ExitStatus run_member(const NodeArguments& arguments);
/// A server that belongs to no job.
ExitStatus run_shared_server(const NodeArguments& arguments);
ExitStatus run_agent(const NodeArguments& arguments);
/// Becomes one of those, by a launcher's variables.
ExitStatus run_automatic(NodeArguments arguments);
ExitStatus run_check(const NodeArguments& arguments);
ExitStatus run_plan(const NodeArguments& arguments);

}  // namespace troupe::apps
