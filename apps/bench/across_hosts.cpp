#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "apps/bench/commands.hpp"
#include "apps/bench/launch/net_rendezvous.hpp"
#include "messages/text.hpp"
#include "runtime/cluster/launcher.hpp"
#include "runtime/cluster/remote_bench.hpp"
#include "runtime/comm/joining.hpp"
#include "runtime/os/addresses.hpp"
#include "runtime/os/host.hpp"

namespace troupe::bench {
namespace {

/// A rank on the rendezvous' own host may have reached it by loopback. The others know better.
std::string choose_address(const Settings& settings, const std::string& own,
                           const std::vector<std::string>& seen_by_all) {
  if (!settings.interface.empty()) return os::address_of_interface(settings.interface);
  const auto outside = std::ranges::find_if_not(seen_by_all, os::is_loopback);
  return os::is_loopback(own) && outside != seen_by_all.end() ? *outside : own;
}

}  // namespace

void run_one_of_many(const Settings& settings, const std::function<void(const Placement&)>& run) {
  cluster::Launch launch{
      .rank = settings.rank, .size = settings.ranks, .rendezvous_endpoint = settings.scheduler};
  if (settings.start == Start::by_launcher) {
    launch = cluster::read_launch(cluster::own_environment, settings.scheduler);
    if (settings.ranks > 0 && settings.ranks != launch.size) {
      throw InputError(
          concat("--ranks is ", settings.ranks, ", but the launcher has ", launch.size));
    }
    check_ranks(settings, launch.size);
  }
  net::Gateway gateway(net::Key::read(settings.key));
  os::Endpoint host = *launch.rendezvous_endpoint;
  if (settings.start == Start::by_launcher && launch.rank == 0) {
    host.port = host_rendezvous(gateway, cluster::place_to_listen(launch)).port;
  }

  const auto rendezvous = std::make_shared<NetRendezvous>(gateway, host, settings.timeout);
  const comm::GroupOptions all{.id = "bench",
                               .rank = launch.rank,
                               .hosts = std::vector<std::string>(launch.size),
                               .rendezvous = rendezvous,
                               .timeout = settings.timeout};
  const auto exchange = [&](const char* topic, const std::string& value) {
    return comm::exchange(all, topic, value, comm::Clock::now() + settings.timeout);
  };
  exchange("process", comm::random_id());
  Placement placement{launch.rank, exchange("host", concat(os::host_name(), '/', os::machine_id())),
                      launch.gpu};
  const std::string own_gpus =
      concat(placement.hosts[launch.rank], '/',
             cluster::own_environment("CUDA_VISIBLE_DEVICES").value_or(""));
  const std::vector<std::string> gpus = exchange("gpus", own_gpus);
  if (placement.gpu < 0)
    placement.gpu =
        static_cast<int>(std::count(gpus.begin(), gpus.begin() + launch.rank, own_gpus));
  const net::Link& link = rendezvous->link();
  placement.address =
      choose_address(settings, link.own_address, exchange("seen", link.peer_address));
  if (const auto name = os::interface_with(placement.address)) {
    ::setenv("NCCL_SOCKET_IFNAME", ('=' + *name).c_str(), /*overwrite=*/0);
  }
  placement.rendezvous = rendezvous;
  run(placement);
}

ExitStatus run_on_agents(const Settings& settings) {
  net::Gateway gateway(net::Key::read(settings.key));
  const auto say = [](const std::string& text) { std::cerr << "cluster-bench: " + text + '\n'; };
  std::vector<net::Channel> channels;
  std::vector<os::Endpoint> agents;
  std::string own_address = "127.0.0.1";
  for (int rank = 0; rank < settings.ranks; ++rank) {
    const auto& agent =
        agents.emplace_back(settings.agents[rank * settings.agents.size() / settings.ranks]);
    // A rank has deadlines of its own, and its host's death closes the connection.
    channels.emplace_back(gateway.await(agent, cluster::bench_service, settings.timeout, say),
                          std::chrono::days(1));
    if (os::is_loopback(own_address)) own_address = channels.back().link().own_address;
  }
  const os::Endpoint rendezvous =
      host_rendezvous(gateway, settings.scheduler.value_or(os::Endpoint{own_address, 0}));

  std::atomic<int> status = 0;
  const auto run_rank = [&](int rank) {
    const std::string who =
        concat("rank ", rank, " on ", printable(agents[rank].to_string()), ": ");
    os::Endpoint rendezvous_endpoint = rendezvous;
    if (os::is_wildcard(rendezvous.host))
      rendezvous_endpoint.host = channels[rank].link().own_address;
    net::Channel::Words arguments = settings.for_ranks;
    arguments.insert(arguments.end(), {concat("--ranks=", settings.ranks), concat("--rank=", rank),
                                       "--scheduler=" + rendezvous_endpoint.to_string()});
    channels[rank].cancel_when([&] { return status != 0; });
    std::string output;  // of a rank other than 0, which prints only if it fails
    int own = static_cast<int>(ExitStatus::failed);
    try {
      own = cluster::run_bench_on(channels[rank], arguments, [&](const std::string& text) {
        rank == 0 ? void(std::cout << text << std::flush) : void(output += text);
      });
    } catch (const PeerError& error) {
      output += concat(error.what(), '\n');
    }
    if (int none = 0; own != 0 && status.compare_exchange_strong(none, own)) {
      std::cerr << "cluster-bench: " + who + (output.empty() ? "failed\n" : output);
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(settings.ranks);
  for (int rank = 0; rank < settings.ranks; ++rank) threads.emplace_back(run_rank, rank);
  threads.clear();
  return ExitStatus{status.load()};
}

}  // namespace troupe::bench
