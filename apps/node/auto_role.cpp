#include <iostream>

#include "apps/node/check.hpp"
#include "apps/node/roles.hpp"
#include "messages/text.hpp"
#include "runtime/cluster/launcher.hpp"

namespace troupe::apps {

ExitStatus run_automatic(NodeArguments arguments) {
  const cluster::Launch launch =
      cluster::read_launch(cluster::own_environment, arguments.scheduler);
  const job::Job job = read_job(arguments).job;
  if (!job.cluster.hosts.empty()) {
    throw job.error_at("cluster.hosts",
                       "does not go with --role auto: the launcher picks the hosts");
  }

  // The roles that do not train have the launcher's last ranks, by name.
  std::vector<std::string> helpers;
  std::string helpers_in_words;
  for (const auto& [role, count] : job.cluster.helpers()) {
    helpers.insert(helpers.end(), count, role);
    helpers_in_words += counted(count, role) + " and ";
  }
  const std::int64_t trainers = launch.size - std::ssize(helpers);
  const std::int64_t workers = trainers - job.cluster.spares;
  const std::int64_t replica = job.cluster.replica_size();
  if (workers < replica || workers % replica != 0) {
    throw InputError(concat("the launcher has started ", counted(launch.size, "rank"), "; less ",
                            helpers_in_words, counted(job.cluster.spares, "spare"),
                            " that must be a multiple of ", "cluster.stages x cluster.shards (",
                            replica, ")"));
  }
  arguments.overrides.push_back(concat("cluster.workers=", workers));
  arguments.placement = {launch.local_rank, -1, launch.rank, launch.size, launch.gpu};
  arguments.scheduler = launch.rendezvous_endpoint;
  if (launch.rank > 0) {
    if (launch.rank >= trainers) arguments.member_role = helpers[launch.rank - trainers];
    arguments.connect_timeout_seconds = job.cluster.timeout;
    return run_member(arguments);
  }

  if (launch.launcher.empty()) {
    std::cerr << "notice: no launcher's variables are set, so this is rank 0 of 1\n";
  } else if (job.origins.contains("cluster.workers") && job.cluster.workers != workers) {
    std::cerr << concat("notice: cluster.workers is ", workers, ", as ", launch.launcher,
                        " has it, and not ", job.cluster.workers, '\n');
  }
  arguments.listen = cluster::place_to_listen(launch);
  return run_local(arguments);
}

}  // namespace troupe::apps
