#include "apps/bench/launch/local_ranks.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <iostream>
#include <system_error>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "messages/text.hpp"

namespace troupe::bench {
namespace {

std::string cause_key(int rank) { return concat("cause/", rank); }

[[noreturn]] void run_child(pid_t parent, int rank, const LocalRanks::Body& body,
                            const std::shared_ptr<comm::Rendezvous>& rendezvous) {
  auto status = ExitStatus::failed;
  // The parent may have died before the request took effect.
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == parent) {
    try {
      body(rank, rendezvous);
      status = ExitStatus::done;
    } catch (const std::exception& error) {
      if (dynamic_cast<const InputError*>(&error) != nullptr) status = ExitStatus::bad_input;
      rendezvous->set(cause_key(rank), error.what());
    }
  }
  std::cout.flush();
  ::_exit(static_cast<int>(status));  // the exit handlers are the parent's
}

}  // namespace

LocalRanks::LocalRanks(int count, const Body& body) {
  std::cout.flush();
  const pid_t parent = ::getpid();
  for (int rank = 0; rank < count; ++rank) {
    const pid_t child = ::fork();
    if (child == 0) run_child(parent, rank, body, rendezvous_);
    if (child < 0) {
      const int code = errno;
      kill_all();
      throw std::system_error(code, std::generic_category(), concat("cannot start rank ", rank));
    }
    processes_.push_back(child);
  }
}

LocalRanks::~LocalRanks() { kill_all(); }

void LocalRanks::signal(int rank, int number) const {
  if (processes_.at(rank) != 0) ::kill(processes_[rank], number);
}

std::optional<LocalRanks::Ending> LocalRanks::next_ending() {
  while (std::any_of(processes_.begin(), processes_.end(), std::identity())) {
    int status = 0;
    const pid_t child = ::wait(&status);
    if (child < 0 && errno != EINTR)
      throw std::system_error(errno, std::generic_category(), "wait");
    const auto place = std::find(processes_.begin(), processes_.end(), child);
    if (place == processes_.end()) continue;
    *place = 0;
    const int rank = static_cast<int>(place - processes_.begin());
    if (WIFSIGNALED(status)) {
      return Ending{rank, ExitStatus::failed,
                    concat("rank ", rank, " ended by a signal: ", ::strsignal(WTERMSIG(status)))};
    }
    return Ending{rank, static_cast<ExitStatus>(WEXITSTATUS(status)),
                  rendezvous_->find(cause_key(rank)).value_or("")};
  }
  return std::nullopt;
}

std::optional<LocalRanks::Ending> LocalRanks::first_failure() {
  while (auto ending = next_ending()) {
    if (ending->status != ExitStatus::done) return ending;
  }
  return std::nullopt;
}

void LocalRanks::kill_all() {
  std::erase(processes_, 0);
  for (const pid_t child : processes_) ::kill(child, SIGKILL);
  for (const pid_t child : processes_) ::waitpid(child, nullptr, 0);
  processes_.clear();
}

}  // namespace troupe::bench
