#pragma once

// The scheduler's process, towards the agents of `cluster.hosts`.

#include <functional>

#include "actors/network.hpp"
#include "runtime/job/job.hpp"
#include "runtime/job/script.hpp"

namespace troupe::apps {

/// Where a scheduler listens if nobody says: where the first agent can reach it, or else on
/// loopback.
os::Endpoint default_place_to_listen(const job::Job& job);

/// Gives a job that leaves `cluster.workers` out one for each GPU of its hosts, and one for each
/// host with none. It waits for all agents to tell. Throws `InputError` or `PeerError`.
void count_workers(actors::Network& network, job::Job& job);

/// `listening` is where the scheduler does. `script` may be null.
actors::host_manager_actor start_host_manager(
    actors::Network& network, const job::Job& job, const job::Script* script,
    const actors::scheduler_actor& scheduler, const os::Endpoint& listening,
    const std::function<void(events::Event)>& publish,
    const std::function<void(const std::string&)>& on_late_failure);

}  // namespace troupe::apps
