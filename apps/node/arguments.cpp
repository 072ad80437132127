#include <algorithm>
#include <map>

#include <boost/program_options/value_semantic.hpp>

#include "apps/cli.hpp"
#include "apps/node/roles.hpp"
#include "messages/text.hpp"
#include "runtime/job/suggest.hpp"

namespace troupe::apps {
namespace {

constexpr std::string_view usage = R"(Usage:
  cluster-node --job FILE [--set KEY=VALUE]... [--overwrite]
      Runs a whole job on this host: a scheduler and its workers.
  cluster-node --role scheduler --job FILE --listen HOST:PORT
  cluster-node --role worker --scheduler HOST:PORT
      Runs one of its processes.

Example:
  cluster-node --job examples/fashion.toml --set cluster.workers=4 --set output=runs/four

Exit status: 0 done, 1 the job failed, 2 bad input, 75 stopped early. The same command
resumes a run that was stopped or has failed.
)";

struct RoleRules {
  Role role;
  std::vector<std::string> needs;
  std::vector<std::string> takes;
};

const RoleRules& rules_of(const std::string& name) {
  static const std::map<std::string, RoleRules> rules = {
      {"local", {Role::local, {"job"}, {"set", "overwrite", "check", "plan"}}},
      {"scheduler", {Role::scheduler, {"job", "listen"}, {"set", "overwrite", "announce-to", "job-is-run"}}},
      {"worker",
       {Role::worker, {"scheduler"}, {"job", "set", "connect-timeout", "local-index", "digest"}}},
  };
  const auto found = rules.find(name);
  if (found != rules.end()) return found->second;
  throw InputError("--role " + job::not_one_of(name, {"local", "scheduler", "worker"}));
}

void check_options(const std::string& role, const options::variables_map& given) {
  const RoleRules& rules = rules_of(role);
  for (const auto& [name, value] : given) {
    if (name == "role" || value.defaulted()) continue;
    if (std::ranges::count(rules.needs, name) + std::ranges::count(rules.takes, name) == 0) {
      throw InputError(concat("--", name, " does not go with --role ", role));
    }
  }
  for (const std::string& name : rules.needs) {
    if (given.count(name) == 0) {
      throw InputError(concat("--", name, " is missing; see cluster-node --help"));
    }
  }
  if (given.count("set") > given.count("job")) throw InputError("--set needs --job");
}

}  // namespace

std::optional<NodeArguments> parse_node_arguments(int argc, char** argv) {
  NodeArguments node;
  std::string role = "local";
  std::string address;
  bool check = false;
  bool plan = false;
  using options::bool_switch;
  using options::value;
  Command command{.name = "cluster-node", .usage = usage};
  // clang-format off
  command.shown.add_options()
      ("job", value(&node.job)->value_name("FILE"), "the job file; a worker that has one joins only that job")
      ("set", value(&node.overrides)->value_name("KEY=VALUE"), "replace one key of it; a bare word is a string")
      ("overwrite", bool_switch(&node.overwrite), "destroy the run that is in the output folder")
      ("check", bool_switch(&check), "check the job, its data and its weights, and train nothing")
      ("plan", bool_switch(&plan), "draw its stages and their schedule, and train nothing")
      ("role", value(&role)->value_name("ROLE"), "local (the default), scheduler or worker")
      ("listen", value(&address)->value_name("HOST:PORT"), "a loopback address; port 0 takes a free one")
      ("scheduler", value(&address)->value_name("HOST:PORT"), "where a worker finds its scheduler")
      ("connect-timeout", value(&node.connect_timeout_seconds)->value_name("SECONDS"), "how long it waits for one (60)");
  command.hidden.add_options()
      ("announce-to", value(&node.announce_descriptor))
      ("job-is-run", bool_switch(&node.job_is_run))
      ("local-index", value(&node.local_index))
      ("digest", value(&node.job_digest));
  // clang-format on
  const auto arguments = parse_arguments(command, argc, argv);
  if (!arguments) return std::nullopt;

  check_options(role, arguments->given);
  node.role = plan ? Role::plan : check ? Role::check : rules_of(role).role;
  if (node.role == Role::scheduler) node.endpoint = actors::Endpoint::parse("--listen", address);
  if (node.role == Role::worker) node.endpoint = actors::Endpoint::parse("--scheduler", address);
  if (!(node.connect_timeout_seconds > 0 && node.connect_timeout_seconds <= 1e7)) {
    throw InputError("--connect-timeout must be above 0 and at most 10000000 seconds");
  }
  return node;
}

}  // namespace troupe::apps
