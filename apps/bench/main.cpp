#include <iostream>

#include "apps/bench/commands.hpp"
#include "apps/bench/launch/local_ranks.hpp"
#include "messages/text.hpp"

namespace troupe::bench {
namespace {

void run_rank(const Settings& settings, const Placement& placement) {
  Member member(settings, placement);
  switch (settings.command) {
    case Command::verify:
      verify(member, settings);
      break;
    case Command::collectives:
      time_collectives(member, settings);
      break;
    case Command::abort:
      time_aborts(member, settings);
      break;
  }
  member.group().barrier().wait();
}

ExitStatus complain(ExitStatus status, std::string_view cause) {
  std::cerr << "cluster-bench: " << cause << '\n';
  return status;
}

ExitStatus run_on_this_host(const Settings& settings) {
  std::vector<std::string> hosts(settings.ranks);
  for (int rank = 0; rank < settings.ranks; ++rank) {
    hosts[rank] = concat("host-", rank * settings.hosts / settings.ranks);
  }
  LocalRanks ranks(settings.ranks, [&](int rank, const auto& rendezvous) {
    run_rank(settings, {.rank = rank, .hosts = hosts, .gpu = rank, .rendezvous = rendezvous});
  });
  const auto failure = ranks.first_failure();
  return failure ? complain(failure->status, failure->cause) : ExitStatus::done;
}

ExitStatus run(int argc, const char* const* argv) {
  try {
    const auto settings = read_settings(argc, argv);
    if (!settings) return ExitStatus::done;
    if (settings->start == Start::here) return run_on_this_host(*settings);
    if (settings->start == Start::on_agents) return run_on_agents(*settings);
    run_one_of_many(*settings, [&](const Placement& placement) { run_rank(*settings, placement); });
    return ExitStatus::done;
  } catch (const InputError& error) {
    return complain(ExitStatus::bad_input, concat(error.what(), " (see --help)"));
  } catch (const std::exception& error) {
    return complain(ExitStatus::failed, error.what());
  }
}

}  // namespace
}  // namespace troupe::bench

int main(int argc, char** argv) { return static_cast<int>(troupe::bench::run(argc, argv)); }
