#include <optional>

#include <caf/actor_system.hpp>
#include <caf/send.hpp>

#include "actors/network.hpp"
#include "actors/scheduler.hpp"
#include "apps/cli.hpp"
#include "apps/node/check.hpp"
#include "apps/node/process.hpp"
#include "runtime/engine/keepsakes.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/os/queue.hpp"
#include "runtime/report/publisher.hpp"

namespace troupe::apps {
namespace {

/// What the scheduler has to publish. An empty entry follows the last: the actor has quit.
using Feed = os::Queue<std::optional<events::Event>>;

void announce(int descriptor, const Announcement& announcement) {
  const os::Descriptor pipe(descriptor);
  std::string text;
  std::apply([&](const auto&... field) { ((text += field + '\0'), ...); }, fields_of(announcement));
  if (::write(descriptor, text.data(), text.size()) < 0) os::throw_system_error("cannot announce");
}

ExitStatus publish_until_quit(Feed& feed, report::Publisher& publisher) {
  for (bool has_quit = false; !has_quit;) {
    std::deque<events::Event> events;
    for (auto& entry : feed.take_all()) {
      if (entry) events.push_back(std::move(*entry));
      has_quit = !entry;
    }
    publisher.publish(events);
  }
  ensure(publisher.status().has_value(), "the scheduler ends the job before it quits");
  return *publisher.status();
}

ExitStatus serve(const NodeArguments& arguments, const job::Job& job, const engine::JobFacts& facts,
                 report::RunFolder& folder, caf::actor_system& system) {
  const auto feed = std::make_shared<Feed>();
  const actors::scheduler_actor scheduler = actors::spawn_scheduler(
      system, {job, facts, [feed](events::Event event) { feed->push(std::move(event)); }});
  scheduler->attach_functor([feed] { feed->push(std::nullopt); });
  const std::string address = actors::listen(system, scheduler, arguments.endpoint).to_string();

  // Only now, with nothing left to refuse, is anything in the folder touched.
  StopSignals::instance().deliver_to([scheduler](stop_request request) {
    request.reason = "the scheduler " + request.reason;
    caf::anon_send(scheduler, std::move(request));
  });
  const std::optional<std::string> earlier_attempt = folder.begin();
  report::Publisher publisher(folder, job, {address, this_process("scheduler")},
                              engine::generate_sample);
  if (earlier_attempt) publisher.console().warn("notice: " + *earlier_attempt);
  publisher.console().say(describe(job, facts));
  publisher.console().say(
      concat("scheduler at ", address, ", waiting for ", counted(job.cluster.workers, "worker")));
  if (arguments.announce_descriptor >= 0) {
    announce(arguments.announce_descriptor, {address, std::to_string(job.cluster.workers),
                                             job::digest_of(job), folder.files().logs()});
  }
  return publish_until_quit(*feed, publisher);
}

}  // namespace

ExitStatus run_scheduler(const NodeArguments& arguments) {
  StopSignals::instance();
  const job::Job job = load_job(arguments);
  // Under the local role the workers will be on this host, so this shows before any starts.
  if (arguments.announce_descriptor >= 0) check_own_gpus(job);
  const CheckedJob checked = check_job(job);
  report::RunFolder folder(
      job, arguments.overwrite ? report::IfPresent::overwrite : report::IfPresent::keep,
      engine::companions_of(job));
  if (folder.is_finished()) {
    std::cout << "this run is already finished; the model is "
              << printable(folder.files().model().string()) << '\n';
    return ExitStatus::done;
  }

  actors::NetworkConfig config;
  caf::actor_system system(config);
  exit_now(ExitStatus{guard([&] { return serve(arguments, job, checked.facts, folder, system); })});
}

}  // namespace troupe::apps
