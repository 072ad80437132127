#include "runtime/cluster/remote_bench.hpp"

#include <array>
#include <chrono>
#include <thread>

#include <fcntl.h>
#include <poll.h>

#include "messages/text.hpp"
#include "runtime/os/child.hpp"
#include "runtime/os/host.hpp"

namespace troupe::cluster {
namespace {

using namespace std::chrono_literals;

void run_rank(const std::string& key_file, net::Channel& channel) {
  os::ChildOptions options{os::own_program().replace_filename("cluster-bench"), channel.receive()};
  options.arguments.push_back("--key=" + key_file);
  options.closes_the_rest = true;
  if (!std::filesystem::exists(options.program)) {
    channel.send({"output", concat("there is no ", printable(options.program.string()), '\n')});
    return channel.send({"exit", concat(static_cast<int>(ExitStatus::bad_input))});
  }
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) os::throw_system_error("pipe");
  const os::Descriptor output(ends[0]);
  os::Descriptor write_end(options.output = ends[1]);
  os::Child rank(options);
  write_end = {};

  for (std::array<char, 4096> block{};;) {
    // The other end says nothing more, so anything from there is its end.
    std::array<pollfd, 2> watched = {
        {{output.number(), POLLIN}, {channel.link().socket.number(), POLLIN}}};
    if (::poll(watched.data(), watched.size(), -1) <= 0) continue;
    if (watched[1].revents != 0) return;
    const ssize_t count = ::read(output.number(), block.data(), block.size());
    if (count <= 0) break;
    channel.send({"output", std::string(block.data(), count)});
  }
  while (!rank.has_ended()) std::this_thread::sleep_for(5ms);
  if (!rank.exit_status()) channel.send({"output", "it " + rank.fate() + '\n'});
  channel.send({"exit", concat(rank.exit_status().value_or(static_cast<int>(ExitStatus::failed)))});
}

}  // namespace

std::function<void(net::Link)> serve_bench(const std::string& key_file) {
  return net::on_own_thread([key_file](net::Channel& channel) { run_rank(key_file, channel); },
                            1min);
}

int run_bench_on(net::Channel& agent, const net::Channel::Words& arguments,
                 const std::function<void(const std::string&)>& print) {
  agent.send(arguments);
  for (;;) {
    const net::Channel::Words news = agent.receive();
    if (news.at(0) == "exit") return std::stoi(news.at(1));
    print(news.at(1));
  }
}

}  // namespace troupe::cluster
