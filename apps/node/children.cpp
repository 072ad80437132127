#include "apps/node/children.hpp"

#include "messages/text.hpp"
#include "runtime/os/host.hpp"
#include "runtime/scheduler/report/log.hpp"

namespace troupe::apps {

void Children::fill(const Recipe& recipe) {
  const Placement& placement = recipe.placement;
  for (auto& [role, pool] : pools_) {
    for (const int index : pool.vacancies()) {
      const os::Path log = recipe.logs / concat(role, '-', index, ".log");
      const os::OutputFile output = report::open_log(log);
      const os::ChildOptions options{
          .program = os::own_program(),
          .arguments = {"--role=" + role, "--scheduler=" + recipe.scheduler, "--key=" + recipe.key,
                        "--digest=" + placement.job_digest, concat("--local-index=", index),
                        concat("--agent-index=", placement.agent),
                        concat("--launcher-rank=", placement.launcher_rank),
                        concat("--launcher-size=", placement.launcher_size),
                        concat("--gpu=", placement.gpu)},
          .output = output.descriptor(),
          .closes_the_rest = true,
          .temporary_folder = recipe.temporary_folder};
      auto process = std::make_unique<Process>(options, role, log);
      const int pid = process->child.pid();
      pool.on_start(pid, index);
      processes_[pid] = std::move(process);
    }
  }
}

void Children::signal_all(int signal) {
  for (const auto& entry : processes_) entry.second->child.signal(signal);
}

std::vector<int> Children::ended() const {
  std::vector<int> pids;
  for (const auto& [pid, process] : processes_) {
    if (process->child.has_ended()) pids.push_back(pid);
  }
  return pids;
}

// The scheduler speaks of those that it knew. This speaks of those that never get so far.
std::optional<std::string> Children::reap(int pid) {
  const std::unique_ptr<Process> process = std::move(processes_.extract(pid).mapped());
  scheduler::ProcessPool& pool = pools_.at(process->role);
  pool.on_exit(pid, process->child.exit_status());
  if (!pool.has_given_up()) return std::nullopt;
  return concat(process->role, "s keep failing as they start: pid ", pid, ' ',
                process->child.fate(), "; see ", printable(process->log.stem().string()),
                " in the run's logs");
}

}  // namespace troupe::apps
