#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include <troupe/roles.hpp>

#include "messages/text.hpp"
#include "runtime/cluster/self.hpp"
#include "runtime/job/suggest.hpp"
#include "runtime/library/settings.hpp"
#include "runtime/library/user_code.hpp"

namespace troupe::library {
namespace {

using Seconds = std::chrono::duration<double>;

/// The scheduler waits for two seconds in all.
constexpr Seconds time_to_return{1};
/// Beyond some length, a deadline overflows.
constexpr Seconds longest_wait{1e9};
constexpr Seconds between_tries{0.05};

std::map<std::string, std::function<void(Role&)>>& functions() {
  static std::map<std::string, std::function<void(Role&)>> by_role;
  return by_role;
}

}  // namespace

std::vector<std::string> registered_roles() {
  std::vector<std::string> names;
  names.reserve(functions().size());
  for (const auto& entry : functions()) names.push_back(entry.first);
  return names;
}

void check_roles(const job::Job& job) {
  for (const auto& [role, count] : job.cluster.roles) {
    if (count == 0 || functions().contains(role)) continue;
    throw job.error_at("cluster.roles", functions().empty()
                                            ? "this program has registered no role " + quote(role)
                                            : job::not_one_of(role, registered_roles()));
  }
}

class RunningRole::State final : public Role {
 public:
  explicit State(const job::Job& job) : settings_(settings_of(job)) {}

  const Settings& settings() const override { return *settings_; }
  Place place() const override { return cluster::own_place(); }

  // A change of workers voids a barrier, though this role's members may all be as they were.
  bool barrier() override {
    for (Seconds pause{}; wait(pause); pause = between_tries) {
      try {
        cluster::wait_at_role_barrier();
        return true;
      } catch (const PeerError&) {
      }
    }
    return false;
  }

  bool wait(Seconds duration) override {
    std::unique_lock lock(mutex_);
    return !changed_.wait_for(lock, std::min(duration, longest_wait), [&] { return has_ended_; });
  }

  void note_return() {
    const std::scoped_lock lock(mutex_);
    has_returned_ = true;
    changed_.notify_all();
  }

  void end() {
    std::unique_lock lock(mutex_);
    has_ended_ = true;
    changed_.notify_all();
    cluster::updates::lose_place();
    changed_.wait_for(lock, time_to_return, [&] { return has_returned_; });
  }

 private:
  const std::shared_ptr<const Settings> settings_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_ended_ = false;
  bool has_returned_ = false;
};

RunningRole::RunningRole(const std::string& role, const job::Job& job,
                         std::function<void(const std::string&)> on_failure)
    : state_(std::make_shared<State>(job)) {
  // The process may end before the function does.
  std::thread([state = state_, function = functions().at(role), fail = std::move(on_failure)] {
    try {
      models::run_user_code("its function", [&] { function(*state); });
    } catch (const std::exception& error) {
      fail(error.what());
    }
    state->note_return();
  }).detach();
}

void RunningRole::end() { state_->end(); }

}  // namespace troupe::library

troupe::Place troupe::own_place() { return cluster::own_place(); }

void troupe::register_role(const std::string& name, std::function<void(Role&)> function) {
  library::functions()[name] = std::move(function);
}
