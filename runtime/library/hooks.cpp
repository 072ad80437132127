#include <mutex>
#include <utility>
#include <vector>

#include "runtime/cluster/self.hpp"
#include "runtime/library/settings.hpp"
#include "runtime/library/user_code.hpp"

namespace troupe::library {
namespace {

class Hooks {
 public:
  explicit Hooks(const job::Job& job) : settings_(settings_of(job)) {
    for (const std::string& name : job.train.hooks) {
      const Registry::MakeHook& make = hook_registry().find(job, name);
      StepHook hook = set_up(job, "train.hooks", name, [&] { return make(*settings_); });
      if (hook) hooks_.emplace_back("hook " + quote(name), std::move(hook));
    }
  }

  void call(const StepReport& report) {
    const std::lock_guard lock(mutex_);
    // A step can end just after its generation, and the place with it.
    if (cluster::Place now = cluster::own_place(); now.role == worker_role) place_ = std::move(now);
    const StepInfo step{.step = report.step,
                        .loss = report.loss,
                        .gradient_norm = report.gradient_norm,
                        .was_skipped = report.outcome != StepOutcome::applied,
                        .rank = place_.rank,
                        .workers = place_.count_of(worker_role)};
    models::in_step(report.step, [&] {
      for (const auto& named : hooks_)
        models::run_user_code(named.first, [&] { named.second(step); });
    });
  }

 private:
  std::shared_ptr<const Settings> settings_;
  std::vector<std::pair<std::string, StepHook>> hooks_;
  std::mutex mutex_;
  cluster::Place place_;
};

}  // namespace

job::Registry<Registry::MakeHook>& hook_registry() {
  static job::Registry<Registry::MakeHook> registry("train.hooks", {});
  return registry;
}

void check_hooks(const job::Job& job) {
  for (const std::string& name : job.train.hooks) hook_registry().find(job, name);
}

std::function<void(const StepReport&)> make_hooks(const job::Job& job) {
  if (job.train.hooks.empty()) return nullptr;
  return [hooks = std::make_shared<Hooks>(job)](const StepReport& report) { hooks->call(report); };
}

}  // namespace troupe::library
