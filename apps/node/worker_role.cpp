#include <variant>

#include <caf/actor_system.hpp>
#include <caf/send.hpp>

#include "actors/network.hpp"
#include "actors/worker.hpp"
#include "apps/cli.hpp"
#include "apps/node/check.hpp"
#include "apps/node/process.hpp"
#include "messages/version.hpp"
#include "runtime/device/open.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/os/queue.hpp"
#include "runtime/report/log.hpp"

namespace troupe::apps {
namespace {

void log(const std::string& text) { std::cerr << report::log_line(text); }

worker_reg registration_of(const NodeArguments& arguments, int gpus) {
  worker_reg registration{.member = this_process(worker_role),
                          .version = version(),
                          .job_digest = arguments.job_digest};
  registration.member.gpus = gpus;
  if (arguments.local_index >= 0) registration.member.local_index = arguments.local_index;
  if (!arguments.job.empty()) registration.job_digest = job::digest_of(load_job(arguments));
  return registration;
}

ExitStatus serve(const NodeArguments& arguments, const worker_reg& registration,
                 caf::actor_system& system, actors::DeviceThread& thread) {
  const actors::scheduler_actor scheduler =
      actors::connect(system, arguments.endpoint,
                      std::chrono::duration<double>(arguments.connect_timeout_seconds), log);

  const auto feed = std::make_shared<os::Queue<std::variant<std::string, ExitStatus>>>();
  const auto finish = [feed](ExitStatus status, const std::string& reason) {
    const bool failed = status == ExitStatus::failed || status == ExitStatus::bad_input;
    feed->push(status == ExitStatus::done ? "done" : (failed ? "error: " : "stopped: ") + reason);
    feed->push(status);
  };
  const actors::worker_actor worker =
      actors::spawn_worker(system, scheduler,
                           {.registration = registration,
                            .device = {&thread, engine::make_engine},
                            .log = [feed](const std::string& text) { feed->push(text); },
                            .finish = finish});
  worker->attach_functor([finish] { finish(ExitStatus::failed, "the worker actor ended"); });
  StopSignals::instance().deliver_to(
      [worker](const stop_request& request) { caf::anon_send(worker, request); });

  for (;;) {
    for (const auto& entry : feed->take_all()) {
      if (const auto* status = std::get_if<ExitStatus>(&entry)) return *status;
      log(std::get<std::string>(entry));
    }
  }
}

}  // namespace

ExitStatus run_worker(const NodeArguments& arguments) {
  StopSignals::instance();
  os::keep_freed_memory();
  const worker_reg registration = registration_of(arguments, device::count_gpus());
  if (const std::string why = device::why_gpus_are_unusable(); !why.empty()) log("notice: " + why);

  actors::NetworkConfig config;
  caf::actor_system system(config);
  const auto thread = actors::start_device_thread();
  exit_now(ExitStatus{guard([&] { return serve(arguments, registration, system, *thread); })});
}

}  // namespace troupe::apps
