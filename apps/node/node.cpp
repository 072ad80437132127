#include <csignal>

#include <troupe/program.hpp>

#include "apps/cli.hpp"
#include "apps/node/roles.hpp"

namespace troupe {

int main(int argc, char** argv) {
  using namespace apps;
  // A reader of our output that goes away, or a limit on file sizes, must not kill us silently.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return guard([&] {
    const auto arguments = parse_node_arguments(argc, argv);
    if (!arguments) return ExitStatus::done;
    switch (arguments->role) {
      case Role::scheduler:
        return run_scheduler(*arguments);
      case Role::shared_server:
        return run_shared_server(*arguments);
      case Role::member:
        return run_member(*arguments);
      case Role::agent:
        return run_agent(*arguments);
      case Role::automatic:
        return run_automatic(*arguments);
      case Role::check:
        return run_check(*arguments);
      case Role::plan:
        return run_plan(*arguments);
      case Role::local:
        break;
    }
    return run_local(*arguments);
  });
}

}  // namespace troupe
