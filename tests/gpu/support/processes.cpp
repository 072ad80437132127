#include "tests/gpu/support/processes.hpp"

#include <array>
#include <csignal>
#include <cstdio>
#include <system_error>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "messages/text.hpp"

namespace troupe::gpu_test {
namespace {

constexpr unsigned life_seconds = 300;

struct Child {
  pid_t pid;
  int answer;  ///< a pipe
};

[[noreturn]] void live(const std::function<std::string()>& body, int answer) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(life_seconds);
  std::string text;
  try {
    text = body();
  } catch (const std::exception& error) {
    text = concat("error: ", error.what());
  }
  dprintf(answer, "%s", text.c_str());
  _exit(0);
}

Child start(const std::function<std::string()>& body) {
  std::array<int, 2> ends{};
  const pid_t pid = pipe(ends.data()) == 0 ? fork() : -1;
  if (pid < 0) throw std::system_error(errno, std::generic_category(), "cannot start a process");
  if (pid == 0) live(body, ends[1]);
  close(ends[1]);
  return {pid, ends[0]};
}

std::string finish(const Child& child) {
  std::string text;
  std::array<char, 4096> chunk{};
  for (ssize_t got = 0; (got = read(child.answer, chunk.data(), chunk.size())) > 0;) {
    text.append(chunk.data(), got);
  }
  close(child.answer);
  int status = 0;
  waitpid(child.pid, &status, 0);
  if (WIFSIGNALED(status)) return concat("signal ", WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? text : concat("exit status ", WEXITSTATUS(status));
}

}  // namespace

std::vector<std::string> run_in_processes(int count, const std::function<std::string(int)>& body) {
  std::fflush(nullptr);
  std::vector<Child> children;
  children.reserve(count);
  for (int index = 0; index < count; ++index) {
    children.push_back(start([&] { return body(index); }));
  }
  std::vector<std::string> answers;
  answers.reserve(count);
  for (const auto& child : children) answers.push_back(finish(child));
  return answers;
}

}  // namespace troupe::gpu_test
