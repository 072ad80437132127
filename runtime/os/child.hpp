#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/os/files.hpp"

namespace troupe::os {

struct ChildOptions {
  Path program;
  std::vector<std::string> arguments;
  int output = -1;               ///< takes its standard output and error, unless -1
  int inherited = -1;            ///< one more descriptor that it keeps, unless -1
  bool closes_the_rest = false;  ///< even those that a library opened without O_CLOEXEC
  Path temporary_folder;         ///< its TMPDIR, unless empty
  /// Unless -1, its standard input. It is then a filter, whose errors do not go to `output`.
  int filters = -1;
  bool keeps_standard_output = false;  ///< only its errors go to `output`
  Path folder;                         ///< where it starts, unless empty
  std::vector<std::string> variables;  ///< further ones, as NAME=VALUE
};

/// A process that cannot outlive this object, or the thread that started it, even after a SIGKILL.
class Child {
 public:
  explicit Child(const ChildOptions& options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  int pid() const { return pid_; }
  void signal(int number);
  /// Does not block. Listen for SIGCHLD to know when to ask.
  bool has_ended();
  /// Of a child that has ended: its exit status, unless a signal ended it.
  std::optional<int> exit_status() const;
  /// "exited with status 1", "was killed by SIGKILL".
  std::string fate() const;

 private:
  int pid_;
  std::optional<int> wait_status_;
};

}  // namespace troupe::os
