#include <iostream>
#include <string>

#include <boost/program_options/value_semantic.hpp>
#include <nlohmann/json.hpp>

#include "actors/sim/scenario.hpp"
#include "apps/cli.hpp"
#include "messages/text.hpp"

namespace troupe::apps {
namespace {

constexpr std::string_view usage = R"(Usage:
  cluster-sim --seeds N [--seed FIRST] [--workers N] [--stages N] [--steps N] [--partition | --outer] [--json] [--trace]

Runs Troupe's own actors through kills, freezes, partitions, delays and joins, in virtual time. It
checks that the history applies every step once, that replicas agree, and that the job ends. A seed
replays its run, given the same sizes. Sizes that are left out differ from seed to seed.

Examples:
  cluster-sim --seeds 10000
  cluster-sim --seeds 1 --seed 4711 --trace

Exit status: 0 no violation, 1 some violation, 2 bad input.
)";

using Json = nlohmann::ordered_json;

struct Totals {
  std::int64_t seeds = 0;
  std::int64_t faults = 0;
  std::int64_t violations = 0;
  std::int64_t generations = 0;
  std::int64_t scheduler_messages = 0;
  double scheduler_seconds = 0;
  std::array<std::int64_t, 2> kills_in_commit{};
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Totals, seeds, faults, violations, generations,
                                   scheduler_messages, scheduler_seconds, kills_in_commit)

std::optional<std::int64_t> number(const Arguments& arguments, const std::string& name,
                                   std::int64_t lowest, std::int64_t highest) {
  if (arguments.given.count(name) == 0) return std::nullopt;
  const auto value = arguments.given[name].as<std::int64_t>();
  if (value >= lowest && value <= highest) return value;
  throw InputError(concat("--", name, " must be from ", lowest, " to ", highest, ", not ", value));
}

sim::ScenarioOptions scenario_of(const Arguments& arguments) {
  sim::ScenarioOptions scenario{number(arguments, "workers", 1, 100'000),
                                number(arguments, "stages", 1, 64),
                                number(arguments, "steps", 1, 100'000)};
  scenario.has_partition = arguments.given["partition"].as<bool>();
  scenario.steps_alone = arguments.given["outer"].as<bool>();
  if (scenario.has_partition && scenario.steps_alone)
    throw InputError("--outer does not go with --partition");
  if (arguments.given.count("plant") > 0) {
    const auto name = arguments.given["plant"].as<std::string>();
    const auto* bug = std::ranges::find(sim::bug_names, name);
    if (bug == sim::bug_names.end())
      throw InputError("--plant must be one of " + join(sim::bug_names));
    scenario.bug = static_cast<sim::Bug>(bug - sim::bug_names.begin());
  }
  if (scenario.workers.value_or(0) % scenario.stages.value_or(1) != 0) {
    throw InputError("--workers must be a multiple of --stages");
  }
  return scenario;
}

std::string replay_of(std::int64_t seed, const sim::ScenarioOptions& scenario) {
  std::string command = concat("cluster-sim --seeds 1 --seed ", seed);
  if (scenario.workers) command += concat(" --workers ", *scenario.workers);
  if (scenario.stages) command += concat(" --stages ", *scenario.stages);
  if (scenario.steps) command += concat(" --steps ", *scenario.steps);
  if (scenario.has_partition) command += " --partition";
  if (scenario.steps_alone) command += " --outer";
  if (scenario.bug != sim::Bug::none)
    command += concat(" --plant ", sim::bug_names.at(static_cast<std::size_t>(scenario.bug)));
  return command + " --trace";
}

ExitStatus run(int argc, char** argv) {
  bool json = false;
  bool trace = false;
  const auto count = [] { return options::value<std::int64_t>()->value_name("N"); };
  Command command{.name = "cluster-sim", .usage = usage};
  // clang-format off
  command.shown.add_options()
      ("seeds", count(), "how many to run (1)")
      ("seed", count(), "the first (0)")
      ("workers", count(), "that each job starts with")
      ("stages", count(), "of its pipeline")
      ("steps", count(), "that it takes")
      ("partition", options::bool_switch(), "give every job one; by default a quarter have")
      ("outer", options::bool_switch(), "have all replicas step alone; by default an eighth do")
      ("plant", options::value<std::string>()->value_name("BUG"), ("to see it caught: " + join(sim::bug_names)).c_str())
      ("json", options::bool_switch(&json), "print one JSON object a line")
      ("trace", options::bool_switch(&trace), "print each fault and event to standard error");
  // clang-format on
  const auto arguments = parse_arguments(command, argc, argv);
  if (!arguments) return ExitStatus::done;
  const std::int64_t seeds = number(*arguments, "seeds", 1, 1'000'000'000).value_or(1);
  const std::int64_t first = number(*arguments, "seed", 0, std::int64_t{1} << 62).value_or(0);
  sim::ScenarioOptions scenario = scenario_of(*arguments);
  if (trace) scenario.trace = [](const std::string& line) { std::cerr << line << '\n'; };

  Totals totals{seeds};
  for (std::int64_t seed = first; seed < first + seeds; ++seed) {
    const sim::Outcome outcome = sim::run_scenario(seed, scenario);
    totals.faults += outcome.faults;
    for (const int phase : {0, 1})
      totals.kills_in_commit.at(phase) += outcome.kills_in_commit.at(phase);
    totals.generations += outcome.generations;
    totals.scheduler_messages += outcome.scheduler_messages;
    totals.scheduler_seconds += outcome.scheduler_seconds;
    if (outcome.violations.empty()) continue;
    ++totals.violations;
    const std::string& what = outcome.violations.front();
    const std::string replay = replay_of(seed, scenario);
    std::cout << (json ? Json{{"seed", seed}, {"violation", what}, {"replay", replay}}.dump()
                       : concat("seed ", seed, ": ", what, "\n  replay it with: ", replay))
              << std::endl;
  }
  std::cout << (json ? nlohmann::json(totals).dump()
                     : concat(counted(seeds, "seed"), ", ", counted(totals.faults, "fault"), ", ",
                              counted(totals.generations, "generation"), ", ",
                              counted(totals.violations, "violation")))
            << '\n';
  return totals.violations == 0 ? ExitStatus::done : ExitStatus::failed;
}

}  // namespace
}  // namespace troupe::apps

int main(int argc, char** argv) {
  return troupe::apps::guard([&] { return troupe::apps::run(argc, argv); });
}
