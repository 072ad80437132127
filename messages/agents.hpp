#pragma once

// What a scheduler's host manager and the agents of its hosts say to each other. None of it belongs
// to a generation: a supervisor keeps its processes through them all, and through its scheduler's
// death.

#include <cstdint>
#include <string>
#include <vector>

#include "messages/events.hpp"

namespace troupe {

struct agent_get {};

struct agent_info {
  std::int32_t gpus = 0;
};

/// To the host manager, from the thread that has looked for that host's agent.
struct agent_found {
  std::int32_t host = 0;  ///< its place in `cluster.hosts`
  agent_info info;
  std::string scheduler;  ///< where that host can reach the scheduler, as HOST:PORT
  std::string refusal;    ///< if it will not have us
};

/// How to start a worker that is a Python script.
struct ScriptCommand {
  std::vector<std::string> words;  ///< empty if it cannot be started again
  std::string folder;
  std::vector<std::string> variables;  ///< as NAME=VALUE
};

/// The argument of a supervisor's remote spawn.
struct init_supervisor {
  std::int32_t host = 0;
  std::string scheduler;
  std::string job_digest;
  std::string output;
  double lease_seconds = 0;
  double timeout_seconds = 0;
  ScriptCommand script;
};

/// Host manager to supervisor: its host's part of the staffing. It comes at least once a second.
struct supervisor_staffing {
  events::Staffing staffing;
};

/// Host manager to supervisor, and scheduler's process to host manager: the job has ended.
struct supervisor_end {};

struct LogText {
  std::string name;  ///< such as "worker-0"
  std::string text;
};

/// Supervisor to host manager, at least once a second.
struct supervisor_report {
  enum class Trouble : std::uint8_t { none, busy, failing };

  std::int32_t host = 0;
  std::vector<LogText> logs;  ///< what its processes have written since the last
  Trouble trouble = Trouble::none;
  std::string cause;
};

}  // namespace troupe
