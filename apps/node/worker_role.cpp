#include <thread>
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
                          .job_digest = arguments.job_digest,
                          .only_if_needed = arguments.local_index >= 0};
  registration.member.gpus = gpus;
  if (arguments.local_index >= 0) registration.member.local_index = arguments.local_index;
  if (!arguments.job.empty()) registration.job_digest = job::digest_of(load_job(arguments));
  return registration;
}

struct SchedulerLost {};

/// The worker keeps the deadline, and the process ends with it.
void search_in_background(caf::actor_system& system, const actors::Endpoint& endpoint,
                          const actors::worker_actor& worker) {
  std::thread([&system, endpoint, worker] {
    try {
      const auto quietly = [](const std::string& /*text*/) {};
      actors::offer_scheduler(worker, actors::connect(system, endpoint, std::chrono::years(1), quietly));
    } catch (const PeerError& error) {
      log(error.what());
    }
  }).detach();
}

ExitStatus serve(const NodeArguments& arguments, const worker_reg& registration,
                 caf::actor_system& system, const actors::DeviceSetup& device) {
  const actors::scheduler_actor scheduler =
      actors::connect(system, arguments.endpoint,
                      std::chrono::duration<double>(arguments.connect_timeout_seconds), log);

  using Entry = std::variant<std::string, SchedulerLost, ExitStatus>;
  const auto feed = std::make_shared<os::Queue<Entry>>();
  const auto finish = [feed](ExitStatus status, const std::string& reason) {
    const std::string outcome = status == ExitStatus::done      ? "done"
                                : status == ExitStatus::stopped ? "stopped"
                                                                : "error";
    feed->push(reason.empty() ? outcome : outcome + ": " + reason);
    feed->push(status);
  };
  const actors::worker_actor worker =
      actors::spawn_worker(system, scheduler,
                           {.registration = registration,
                            .device = device,
                            .log = [feed](const std::string& text) { feed->push(text); },
                            .find_scheduler = [feed] { feed->push(SchedulerLost{}); },
                            .finish = finish});
  worker->attach_functor([finish] { finish(ExitStatus::failed, "the worker actor ended"); });
  StopSignals::instance().deliver_to(
      [worker](const stop_request& request) { caf::anon_send(worker, request); });

  for (;;) {
    for (const Entry& entry : feed->take_all()) {
      if (const auto* status = std::get_if<ExitStatus>(&entry)) return *status;
      if (const auto* text = std::get_if<std::string>(&entry)) {
        log(*text);
      } else {
        search_in_background(system, arguments.endpoint, worker);
      }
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
  const auto writer = actors::start_writer_thread();
  const actors::DeviceSetup device{thread.get(), writer.get(), engine::make_engine};
  exit_now(ExitStatus{guard([&] { return serve(arguments, registration, system, device); })});
}

}  // namespace troupe::apps
