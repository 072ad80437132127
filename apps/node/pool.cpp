#include "apps/node/pool.hpp"

#include "messages/text.hpp"
#include "runtime/os/host.hpp"
#include "runtime/report/log.hpp"

namespace troupe::apps {

void Pool::staff(const events::Staffing& staffing) {
  for (const auto& entry : staffing.wanted) crews_.try_emplace(entry.first, entry.first);
  for (auto& entry : crews_) entry.second.on(staffing);
}

void Pool::try_again() {
  for (auto& entry : crews_) entry.second.try_again();
}

void Pool::pause() {
  for (auto& entry : crews_) entry.second.on_scheduler_gone();
}

void Pool::fill(const Recipe& recipe) {
  const Posting& posting = recipe.posting;
  for (auto& [role, crew] : crews_) {
    for (const int index : crew.vacancies()) {
      const os::Path log = recipe.logs / concat(role, '-', index, ".log");
      const os::OutputFile output = report::open_log(log);
      const os::ChildOptions options{
          .program = os::own_program(),
          .arguments = {"--role=" + role, "--scheduler=" + recipe.scheduler, "--key=" + recipe.key,
                        "--digest=" + posting.job_digest, concat("--local-index=", index),
                        concat("--agent-index=", posting.agent),
                        concat("--launcher-rank=", posting.launcher_rank),
                        concat("--launcher-size=", posting.launcher_size),
                        concat("--gpu=", posting.gpu)},
          .output = output.descriptor(),
          .closes_the_rest = true,
          .temporary_folder = recipe.temporary_folder};
      auto process = std::make_unique<Process>(options, role, log);
      const int pid = process->child.pid();
      crew.on_start(pid, index);
      processes_[pid] = std::move(process);
    }
  }
}

void Pool::signal_all(int signal) {
  for (const auto& entry : processes_) entry.second->child.signal(signal);
}

std::vector<int> Pool::ended() const {
  std::vector<int> pids;
  for (const auto& [pid, process] : processes_) {
    if (process->child.has_ended()) pids.push_back(pid);
  }
  return pids;
}

// The scheduler speaks of those that it knew. This speaks of those that never get so far.
std::optional<std::string> Pool::bury(int pid) {
  const std::unique_ptr<Process> process = std::move(processes_.extract(pid).mapped());
  control::Crew& crew = crews_.at(process->role);
  crew.on_exit(pid, process->child.exit_status());
  if (!crew.has_given_up()) return std::nullopt;
  return concat(process->role, "s keep failing as they start: pid ", pid, ' ',
                process->child.fate(), "; see ", printable(process->log.stem().string()),
                " in the run's logs");
}

}  // namespace troupe::apps
