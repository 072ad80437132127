#include "apps/node/hosts.hpp"

#include <iostream>
#include <thread>

#include <caf/scoped_actor.hpp>
#include <caf/send.hpp>

#include "actors/host_manager.hpp"
#include "messages/text.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/os/addresses.hpp"

namespace troupe::apps {
namespace {

using namespace std::chrono_literals;
using Log = std::function<void(const std::string&)>;

struct FoundAgent {
  actors::Contact<actors::agent_actor> contact;
  agent_info info;
};

os::Endpoint endpoint_of(const std::string& host) {
  return os::Endpoint::parse("cluster.hosts", host);
}

FoundAgent find_agent(actors::Network& network, const std::string& host, net::Seconds timeout,
                      const Log& log) {
  FoundAgent agent{actors::find_actor<actors::agent_actor>(network, endpoint_of(host),
                                                           actors::agent_service, timeout, log)};
  const caf::scoped_actor self(network.system());
  bool has_answered = true;
  self->request(agent.contact.actor, 10s, agent_get{})
      .receive([&](const agent_info& info) { agent.info = info; },
               [&](const caf::error& /*error*/) { has_answered = false; });
  if (!has_answered) throw PeerError(concat("the agent at ", printable(host), " did not answer"));
  return agent;
}

/// The host manager keeps the deadline, and the process ends with the job.
void search(actors::Network& network, const std::string& host, const os::Endpoint& listening,
            const actors::host_manager_actor& host_manager, agent_found found, const Log& log) {
  for (;; std::this_thread::sleep_for(1s)) {
    try {
      const FoundAgent agent = find_agent(network, host, std::chrono::years(1), log);
      const std::string& seen_from_there = agent.contact.own_address;
      const bool needs_ipv6 =
          listening.host == "0.0.0.0" && seen_from_there.find(':') != std::string::npos;
      if (needs_ipv6 || (os::is_loopback(listening.host) && !os::is_loopback(seen_from_there))) {
        throw net::Refusal(concat(printable(host), " cannot reach the scheduler at ",
                                  listening.to_string(),
                                  "; give --listen an address that all hosts can"));
      }
      found.info = agent.info;
      found.scheduler =
          os::Endpoint{os::is_wildcard(listening.host) ? seen_from_there : listening.host,
                       listening.port}
              .to_string();
      return caf::anon_send(host_manager, found,
                            caf::actor_cast<caf::strong_actor_ptr>(agent.contact.actor));
    } catch (const net::Refusal& refusal) {
      caf::anon_send(host_manager, agent_found{.host = found.host, .refusal = refusal.what()},
                     caf::strong_actor_ptr());
    } catch (const PeerError&) {  // it has only just ended, and may come back
    }
  }
}

}  // namespace

os::Endpoint default_place_to_listen(const job::Job& job) {
  for (const std::string& host : job.cluster.hosts) {
    const auto address = os::address_towards(endpoint_of(host).host);
    if (address && !os::is_loopback(*address)) return {*address, 0};
  }
  return {"127.0.0.1", 0};
}

void count_workers(actors::Network& network, job::Job& job) {
  job::Cluster& cluster = job.cluster;
  const bool may_use_gpus = cluster.device.size() == 1 && cluster.device.front() != "cpu" &&
                            cluster.transport != job::Transport::shm &&
                            cluster.transport != job::Transport::gloo;
  if (cluster.hosts.empty() || job.origins.contains("cluster.workers") || !may_use_gpus) return;
  std::int64_t slots = 0;
  const auto say = [](const std::string& text) { std::cerr << "notice: " + text + '\n'; };
  for (const std::string& host : cluster.hosts) {
    try {
      slots += std::max(1, find_agent(network, host, net::Seconds(cluster.timeout), say).info.gpus);
    } catch (const net::Refusal& refusal) {
      throw InputError(concat("the agent at ", refusal.what()));
    }
  }
  const std::int64_t replica = cluster.replica_size();
  cluster.workers = std::max(cluster.workers, slots / replica * replica);
}

actors::host_manager_actor start_host_manager(
    actors::Network& network, const job::Job& job, const job::Script* script,
    const actors::scheduler_actor& scheduler, const os::Endpoint& listening,
    const std::function<void(events::Event)>& publish,
    const std::function<void(const std::string&)>& on_late_failure) {
  const auto find = [&network, hosts = job.cluster.hosts, listening, publish](
                        const actors::host_manager_actor& host_manager, int host) {
    const Log log = [publish](const std::string& text) { publish(events::Notice{text}); };
    std::thread(search, std::ref(network), hosts[host], listening, host_manager, agent_found{host},
                log)
        .detach();
  };
  const init_supervisor description{.job_digest = job::digest_of(job),
                                    .output = job.output,
                                    .lease_seconds = job.cluster.lease,
                                    .timeout_seconds = job.cluster.timeout,
                                    .script = script ? script->command : ScriptCommand()};
  return actors::spawn_host_manager(network.system(),
                                    {job.cluster.hosts, description, scheduler, find, publish,
                                     script ? on_late_failure : nullptr});
}

}  // namespace troupe::apps
