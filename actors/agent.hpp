#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "actors/supervisor.hpp"
#include "runtime/scheduler/actions.hpp"
#include "runtime/scheduler/process_pool.hpp"

namespace troupe::actors {

agent_actor spawn_agent(caf::actor_system& system, agent_info info);

/// The processes that an agent keeps for one job. They end with this.
class HostProcesses {
 public:
  virtual ~HostProcesses() = default;
  virtual scheduler::ProcessPools& pools() = 0;
  /// Starts those that the pools lack. Throws `std::system_error`.
  virtual void fill(const init_supervisor& job) = 0;
  /// From here on `reap` tells of a script that fails after its loop.
  virtual void end_job() {}
  /// Tells the pools of those that have ended. Says why, if processes keep failing as they start.
  virtual std::optional<std::string> reap() = 0;
  virtual bool is_empty() const = 0;
  /// As on a signal: they leave at a step boundary, and save first if they must.
  virtual void withdraw() = 0;
  /// What they have written since the last call.
  virtual std::vector<LogText> read_logs() = 0;
};

/// An agent's decisions. It serves one job after another, each through the deaths of its scheduler,
/// and so of its supervisor actor. It owns no clock or process.
class Agent {
 public:
  using Instant = scheduler::Instant;

  Agent(std::function<std::unique_ptr<HostProcesses>()> make_processes,
        std::function<void(const std::string&)> log)
      : make_processes_(std::move(make_processes)), log_(std::move(log)) {}

  void on(const SupervisorRequest& request, Instant now);
  void on(const stop_request& request, Instant now);
  /// Due after those, and many times a second while it serves. False once it has stopped.
  bool tend(Instant now);
  bool is_serving() const { return served_.has_value(); }
  /// Ends the job's processes and its supervisor.
  void drop_job();

 private:
  struct Served {
    init_supervisor job;
    std::unique_ptr<HostProcesses> processes;
    supervisor_actor supervisor;  ///< null while there is no scheduler
    Instant heard;
    Instant reported;
    std::optional<Instant> end_time;
    std::string trouble;  ///< why it starts no processes for now
    Instant resting_until;
  };

  void take_on(const supervisor_actor& supervisor, const init_supervisor& job, Instant now);
  bool serves(const init_supervisor& job) const;
  void rest(const std::string& cause, Instant now);
  void report(Instant now);

  std::function<std::unique_ptr<HostProcesses>()> make_processes_;
  std::function<void(const std::string&)> log_;
  std::optional<Served> served_;
  bool is_stopping_ = false;
};

}  // namespace troupe::actors
