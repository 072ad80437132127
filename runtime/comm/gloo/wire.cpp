#include "runtime/comm/gloo/wire.hpp"

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include <ATen/ops/from_blob.h>
#include <sched.h>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "messages/text.hpp"
#include "runtime/comm/failure.hpp"
#include "runtime/comm/joining.hpp"

namespace troupe::comm::gloo {
namespace {

using ProcessGroup = c10::intrusive_ptr<c10d::ProcessGroupGloo>;

/// The group keeps the deadlines. A wait that Gloo times out closes every connection at once.
constexpr std::chrono::milliseconds forever = std::chrono::years(100);
constexpr std::chrono::milliseconds unwinding_time{20};

class GlooTransfer final : public Transfer {
 public:
  explicit GlooTransfer(c10::intrusive_ptr<c10d::Work> work) : work_(std::move(work)) {}

  bool wait() override { return wait_or_close(forever); }
  void interrupt() override { work_->abort(); }

  bool wait_or_close(std::chrono::milliseconds limit) override {
    try {
      return work_->wait(limit);
    } catch (const std::exception&) {
      return false;
    }
  }

 private:
  c10::intrusive_ptr<c10d::Work> work_;
};

class GlooWire final : public Wire {
 public:
  explicit GlooWire(ProcessGroup group) : group_(std::move(group)) {}

  std::unique_ptr<Transfer> send(int peer, int tag, const void* data, std::size_t bytes) override {
    return post(const_cast<void*>(data), bytes,
                [&](auto& tensors) { return group_->send(tensors, peer, tag); });
  }

  std::unique_ptr<Transfer> recv(int peer, int tag, void* data, std::size_t bytes) override {
    return post(data, bytes, [&](auto& tensors) { return group_->recv(tensors, peer, tag); });
  }

  /// `ProcessGroupGloo::abort` does nothing. But when a wait expires, Gloo closes all connections.
  void close() override {
    std::byte nothing{};
    for (int peer = 0; peer < group_->getSize(); ++peer) {
      if (peer == group_->getRank()) continue;
      if (const auto never = recv(peer, reserved_tag, &nothing, 1))
        never->wait_or_close(an_instant);
    }
  }

 private:
  template <class Start>
  static std::unique_ptr<Transfer> post(void* data, std::size_t bytes, const Start& start) {
    std::vector tensors = {at::from_blob(data, {static_cast<std::int64_t>(bytes)}, at::kByte)};
    try {
      return std::make_unique<GlooTransfer>(start(tensors));
    } catch (const std::exception&) {
      return nullptr;
    }
  }

  ProcessGroup group_;
};

/// The rendezvous, as Gloo wants it. It calls only `set`, `get` and `wait`.
class Store final : public c10d::Store {
 public:
  Store(const GroupOptions& options, Clock::time_point deadline)
      : rendezvous_(options.rendezvous), prefix_(options.id + "/gloo/"), deadline_(deadline) {}

  /// After this the rendezvous is never used again, whatever Gloo is doing.
  void detach() {
    detached_.request_stop();
    const std::lock_guard lock(mutex_);
    rendezvous_.reset();
  }

  void set(const std::string& key, const std::vector<std::uint8_t>& value) override {
    const std::lock_guard lock(mutex_);
    rendezvous().set(prefix_ + key, std::string(value.begin(), value.end()));
  }

  std::vector<std::uint8_t> get(const std::string& key) override {
    const std::lock_guard lock(mutex_);
    const auto value = rendezvous().get(prefix_ + key, deadline_, detached_.get_token());
    return {value.begin(), value.end()};
  }

  void wait(const std::vector<std::string>& keys) override {
    for (const auto& key : keys) get(key);
  }
  void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds&) override {
    wait(keys);
  }

  c10::intrusive_ptr<c10d::Store> clone() override { unused(); }
  std::int64_t add(const std::string&, std::int64_t) override { unused(); }
  bool deleteKey(const std::string&) override { unused(); }
  bool check(const std::vector<std::string>&) override { unused(); }
  std::int64_t getNumKeys() override { unused(); }

 private:
  [[noreturn]] static void unused() { throw std::logic_error("Gloo wants more than a rendezvous"); }

  Rendezvous& rendezvous() const {
    if (!rendezvous_) throw std::runtime_error("the attempt to connect is over");
    return *rendezvous_;
  }

  std::mutex mutex_;
  std::shared_ptr<Rendezvous> rendezvous_;
  std::string prefix_;
  Clock::time_point deadline_;
  std::stop_source detached_;
};

/// Threads that start while this exists do not preempt others when they wake.
///
/// Gloo's event thread spins while another thread holds a connection's lock. If it preempts that
/// very thread it spins for a whole time slice, and a small all-reduce takes 4 ms instead of 0.1.
class PoliteThreads {
 public:
  PoliteThreads() : changed_(::sched_getscheduler(0) == SCHED_OTHER && set_policy(SCHED_BATCH)) {}
  ~PoliteThreads() {
    if (changed_) set_policy(SCHED_OTHER);
  }

 private:
  static bool set_policy(int policy) {
    const sched_param no_priority = {};
    return ::sched_setscheduler(0, policy, &no_priority) == 0;
  }

  bool changed_;
};

c10::intrusive_ptr<c10d::ProcessGroupGloo::Options> listen(const GroupOptions& options) {
  auto settings = c10d::ProcessGroupGloo::Options::create(options.timeout);
  settings->threads = 1;  // for Gloo's own collectives, which stay unused
  try {
    const PoliteThreads polite;
    settings->devices = {c10d::ProcessGroupGloo::createDeviceForHostname(options.address)};
  } catch (const std::exception&) {
    throw std::invalid_argument(concat("rank ", options.rank, " cannot listen on ",
                                       quote(options.address), ": not an address of this host"));
  }
  return settings;
}

/// Gloo writes to its sockets plainly, so by default a peer's death would kill this process too.
void ignore_broken_pipes() {
  struct sigaction action = {};
  if (::sigaction(SIGPIPE, nullptr, &action) == 0 && action.sa_handler == SIG_DFL) {
    std::signal(SIGPIPE, SIG_IGN);
  }
}

struct Attempt {
  std::mutex mutex;
  std::condition_variable_any ended;
  ProcessGroup group;
  std::string failure;
};

}  // namespace

std::unique_ptr<Wire> connect_wire(const GroupOptions& options, Clock::time_point deadline) {
  ignore_broken_pipes();
  const auto settings = listen(options);
  const int size = static_cast<int>(options.hosts.size());
  exchange(options, "gloo-arrived", "", deadline);

  // Nothing interrupts Gloo while it waits for a peer to connect, so it gets a thread that can be
  // left behind. That thread ends by itself at Gloo's own timeout.
  const auto store = c10::make_intrusive<Store>(options, deadline);
  const auto attempt = std::make_shared<Attempt>();
  std::thread connector([attempt, store, settings, size, rank = options.rank] {
    ProcessGroup group;
    std::string failure;
    try {
      group = c10::make_intrusive<c10d::ProcessGroupGloo>(store, rank, size, settings);
    } catch (const std::exception& error) {
      failure = concat("rank ", rank, " cannot connect through Gloo: ", error.what());
    }
    const std::lock_guard lock(attempt->mutex);
    attempt->group = std::move(group);
    attempt->failure = std::move(failure);
    attempt->ended.notify_all();
  });

  const auto has_ended = [&] { return attempt->group || !attempt->failure.empty(); };
  std::unique_lock lock(attempt->mutex);
  attempt->ended.wait_until(lock, options.stop, deadline, has_ended);
  store->detach();  // which is all it takes, if Gloo was waiting for the rendezvous
  const bool ended = attempt->ended.wait_for(lock, unwinding_time, has_ended);
  lock.unlock();
  ended ? connector.join() : connector.detach();

  if (options.stop.stop_requested()) throw aborted_error(options.rank, "stopped connecting");
  if (ended && attempt->group) return std::make_unique<GlooWire>(attempt->group);
  if (Clock::now() < deadline) throw Error(Error::Kind::peer_failed, attempt->failure);
  throw Error(Error::Kind::timed_out,
              concat("rank ", options.rank, " timed out after ", options.timeout.count(),
                     " ms connecting through Gloo"));
}

}  // namespace troupe::comm::gloo
