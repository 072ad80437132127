#include <set>
#include <stdexcept>

#include "messages/text.hpp"
#include "runtime/comm/cpu/solo_group.hpp"
#include "runtime/comm/cpu_backend.hpp"
#include "runtime/comm/joining.hpp"
#include "runtime/comm/shm/group.hpp"
#include "runtime/comm/tcp/group.hpp"

namespace troupe::comm {
namespace {

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(CpuTransport transport) : transport_(transport) {}

  std::string create_id() override { return random_id(); }

  std::unique_ptr<Group> connect(const GroupOptions& options) override {
    check_options(options);
    const auto deadline = Clock::now() + options.timeout;
    const auto ranks = options.hosts.size();
    const std::set hosts(options.hosts.begin(), options.hosts.end());
    const bool only_tcp = transport_ == CpuTransport::gloo;
    const bool only_shm = transport_ == CpuTransport::shm;

    if (ranks == 1) return make_solo_group(options, only_tcp ? "gloo" : "shm");
    if (only_shm && hosts.size() > 1) {
      throw std::invalid_argument("shared memory cannot join the hosts " + printable(join(hosts)));
    }
    if (only_tcp || hosts.size() == ranks) return tcp::connect_group(options, {}, deadline);

    auto sharing = shm::share_memory(options, deadline);
    if (!sharing.obstacle.empty()) {
      const auto trouble = "no shared memory: " + sharing.obstacle;
      if (only_shm) throw Error(Error::Kind::peer_failed, trouble);
      if (options.notice) options.notice(trouble + "; using TCP instead, which is slower");
      return tcp::connect_group(options, {}, deadline);
    }
    if (hosts.size() > 1) return tcp::connect_group(options, std::move(sharing.segment), deadline);
    return std::make_unique<shm::ShmGroup>(std::move(sharing.segment), options);
  }

 private:
  CpuTransport transport_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(CpuTransport transport) {
  return std::make_unique<CpuBackend>(transport);
}

}  // namespace troupe::comm
