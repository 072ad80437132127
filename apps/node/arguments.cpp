#include <algorithm>
#include <map>

#include <boost/program_options/value_semantic.hpp>

#include "apps/cli.hpp"
#include "apps/node/roles.hpp"
#include "messages/text.hpp"
#include "runtime/job/suggest.hpp"
#include "runtime/library/user_code.hpp"

namespace troupe::apps {
namespace {

constexpr std::string_view usage = R"(Usage:
  cluster-node --job FILE [--set KEY=VALUE]... [--overwrite] [--key FILE]
      Runs a whole job: on this host, or with a key on the agents of its cluster.hosts.
  cluster-node --role agent --listen HOST:PORT --key FILE
      Runs this host's part of one such job after another.
  cluster-node --role auto --job FILE --key FILE [--scheduler HOST:PORT]
      Runs one rank under srun, mpirun, torchrun or Paddle's launcher.
  cluster-node --role scheduler --job FILE --listen HOST:PORT --key FILE
  cluster-node --role worker|sampler|server --scheduler HOST:PORT --key FILE
      Runs one process of a job. A role that the program has registered is started likewise.
  cluster-node --role server --listen HOST:PORT --key FILE
      Holds tables for the jobs that name it in cluster.shared_servers.

Examples:
  cluster-node --job examples/fashion.toml --set cluster.workers=4 --set output=runs/four
  cluster-ctl keygen my.key && srun cluster-node --role auto --job my.toml --key my.key

Exit status: 0 done, 1 the job failed, 2 bad input, 75 stopped early. The same command
resumes a run that was stopped or has failed.
)";

struct RoleRules {
  Role role;
  std::vector<std::string> needs;
  std::vector<std::string> takes;
};

const RoleRules& rules_of(const std::string& name, const options::variables_map& given) {
  static const RoleRules of_shared_server{Role::shared_server, {"listen", "key"}, {}};
  if (name == server_role && given.count("listen") > 0) return of_shared_server;
  static const std::vector<std::string> of_members = {
      "job",         "set",           "connect-timeout", "digest", "local-index",
      "agent-index", "launcher-rank", "launcher-size",   "gpu",    "group"};
  static const std::map<std::string, RoleRules> rules = {
      {"local",
       {Role::local,
        {"job"},
        {"set", "overwrite", "key", "listen", "check", "plan", "job-is-script",
         "parent-is-worker"}}},
      {"scheduler",
       {Role::scheduler,
        {"job"},
        {"set", "overwrite", "key", "listen", "announce-to", "job-is-run", "job-is-script",
         "launcher-rank", "launcher-size"}}},
      {"worker", {Role::member, {"scheduler", "key"}, of_members}},
      {"sampler", {Role::member, {"scheduler", "key"}, of_members}},
      {"server", {Role::member, {"scheduler", "key"}, of_members}},
      {"agent", {Role::agent, {"listen", "key"}, {}}},
      {"auto",
       {Role::automatic,
        {"job", "key"},
        {"set", "overwrite", "scheduler", "job-is-script", "parent-is-worker"}}},
  };
  const auto found = rules.find(name);
  if (found != rules.end()) return found->second;
  std::vector<std::string> names = library::registered_roles();
  if (std::ranges::count(names, name) > 0) return rules.at(worker_role);
  names.insert(names.begin(),
               {"local", "scheduler", "worker", "sampler", "server", "agent", "auto"});
  throw InputError("--role " + job::not_one_of(name, names));
}

void check_options(const std::string& role, const options::variables_map& given) {
  const RoleRules& rules = rules_of(role, given);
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
      ("role", value(&role)->value_name("ROLE"), "local (the default), agent, auto, scheduler, worker, sampler or server")
      ("group", value(&node.group)->value_name("NAME"), "a member joins only a job with this cluster.group")
      ("key", value(&node.key)->value_name("FILE"), "from cluster-ctl keygen; without it a run makes its own, as cluster.key in its folder")
      ("listen", value<std::string>()->value_name("HOST:PORT"), "port 0 takes a free one")
      ("scheduler", value<std::string>()->value_name("HOST:PORT"), "where a member finds its scheduler")
      ("connect-timeout", value(&node.connect_timeout_seconds)->value_name("SECONDS"), "how long it waits for one (60)");
  command.hidden.add_options()
      ("announce-to", value(&node.announce_descriptor))
      ("job-is-run", bool_switch(&node.job_is_run))
      ("job-is-script", bool_switch(&node.job_is_script))
      ("parent-is-worker", value(&node.parent_descriptor))
      ("local-index", value(&node.placement.local_index))
      ("agent-index", value(&node.placement.agent))
      ("launcher-rank", value(&node.placement.launcher_rank))
      ("launcher-size", value(&node.placement.launcher_size))
      ("gpu", value(&node.placement.gpu))
      ("digest", value(&node.placement.job_digest));
  // clang-format on
  const auto arguments = parse_arguments(command, argc, argv);
  if (!arguments) return std::nullopt;

  check_options(role, arguments->given);
  node.role = plan ? Role::plan : check ? Role::check : rules_of(role, arguments->given).role;
  if (node.role == Role::member) node.member_role = role;
  const auto endpoint_in = [&](const std::string& option) -> std::optional<os::Endpoint> {
    if (arguments->given.count(option) == 0) return std::nullopt;
    return os::Endpoint::parse("--" + option, arguments->given[option].as<std::string>());
  };
  node.listen = endpoint_in("listen");
  node.scheduler = endpoint_in("scheduler");
  if (arguments->given.count("key") > 0 && node.key.empty()) throw InputError("--key is empty");
  const bool is_in_range = node.connect_timeout_seconds > 0 && node.connect_timeout_seconds <= 1e7;
  if (!is_in_range) {
    throw InputError("--connect-timeout must be above 0 and at most 10000000 seconds");
  }
  return node;
}

}  // namespace troupe::apps
