#include "runtime/os/child.hpp"

#include <algorithm>
#include <csignal>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "messages/text.hpp"
#include "runtime/os/signals.hpp"

namespace troupe::os {

Child::Child(const ChildOptions& options) {
  std::vector<char*> words = {const_cast<char*>(options.program.c_str())};
  for (const std::string& word : options.arguments)
    words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);

  std::string temporary = "TMPDIR=" + options.temporary_folder.string();
  std::vector<char*> variables;
  if (!options.temporary_folder.empty()) variables.push_back(temporary.data());
  for (const std::string& variable : options.variables)
    variables.push_back(const_cast<char*>(variable.c_str()));
  for (char** variable = environ; *variable; ++variable) variables.push_back(*variable);
  variables.push_back(nullptr);
  const long most_descriptors = std::min(::sysconf(_SC_OPEN_MAX), 1L << 16);

  const std::string complaint = "error: cannot start " + printable(options.program.string()) + '\n';

  const int parent = ::getpid();
  pid_ = ::fork();
  if (pid_ < 0) throw_system_error("cannot start " + options.program.string());
  if (pid_ > 0) return;

  // The signal mask is kept on purpose: a stop request waits until the child can handle it.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (options.output >= 0) {
    if (!options.keeps_standard_output) ::dup2(options.output, STDOUT_FILENO);
    if (options.filters < 0) ::dup2(options.output, STDERR_FILENO);
  }
  if (options.filters >= 0) ::dup2(options.filters, STDIN_FILENO);
  if (options.closes_the_rest && ::close_range(3, ~0U, CLOSE_RANGE_CLOEXEC) != 0) {
    for (int number = 3; number < most_descriptors; ++number) ::fcntl(number, F_SETFD, FD_CLOEXEC);
  }
  if (options.inherited >= 0) ::fcntl(options.inherited, F_SETFD, 0);
  const bool is_in_folder = options.folder.empty() || ::chdir(options.folder.c_str()) == 0;
  if (is_in_folder && ::getppid() == parent) ::execve(words[0], words.data(), variables.data());
  [[maybe_unused]] const ssize_t written =
      ::write(STDERR_FILENO, complaint.data(), complaint.size());
  ::_exit(127);
}

Child::~Child() {
  if (has_ended()) return;
  signal(SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void Child::signal(int number) {
  if (!has_ended()) ::kill(pid_, number);
}

bool Child::has_ended() {
  if (int status = 0; !wait_status_ && ::waitpid(pid_, &status, WNOHANG) == pid_) {
    wait_status_ = status;
  }
  return wait_status_.has_value();
}

std::optional<int> Child::exit_status() const {
  return WIFEXITED(*wait_status_) ? std::optional(WEXITSTATUS(*wait_status_)) : std::nullopt;
}

std::string Child::fate() const {
  if (const auto status = exit_status()) return concat("exited with status ", *status);
  return "was killed by " + signal_name(WTERMSIG(*wait_status_));
}

}  // namespace troupe::os
