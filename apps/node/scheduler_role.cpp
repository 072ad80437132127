#include <optional>

#include <caf/actor_system.hpp>
#include <caf/send.hpp>

#include "actors/network.hpp"
#include "actors/scheduler.hpp"
#include "apps/cli.hpp"
#include "apps/node/bulletin.hpp"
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

/// Passes bulletins to a supervisor, if there is one, from the actor and from the main thread.
std::function<void(const Bulletin&)> poster_to(int descriptor) {
  return [descriptor, mutex = std::make_shared<std::mutex>()](const Bulletin& bulletin) {
    const std::scoped_lock lock(*mutex);
    if (descriptor >= 0) post(descriptor, bulletin);
  };
}

/// Workers that have outlived the last scheduler look for it where it was.
actors::Endpoint listen(caf::actor_system& system, const actors::scheduler_actor& scheduler,
                        const actors::Endpoint& wanted, const report::RunFolder& folder) {
  const auto last = report::read_members(folder.files().members());
  if (wanted.port == 0 && last && !folder.past().journal.members.empty()) {
    try {
      const auto port = actors::Endpoint::parse("cluster.json", last->address).port;
      return actors::listen(system, scheduler, {wanted.host, port});
    } catch (const InputError& error) {
      std::cerr << concat("notice: its earlier workers will not find it: ", error.what(), '\n');
    }
  }
  return actors::listen(system, scheduler, wanted);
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
  const auto tell = poster_to(arguments.announce_descriptor);
  const actors::scheduler_actor scheduler = actors::spawn_scheduler(
      system, {job, facts, folder.past(),
               [feed](events::Event event) { feed->push(std::move(event)); }, tell});
  scheduler->attach_functor([feed] { feed->push(std::nullopt); });
  const std::string address = listen(system, scheduler, arguments.endpoint, folder).to_string();

  // Only now, with nothing left to refuse, is anything in the folder touched.
  StopSignals::instance().deliver_to([scheduler](stop_request request) {
    request.reason = "the scheduler " + request.reason;
    caf::anon_send(scheduler, std::move(request));
  });
  folder.begin();
  report::Publisher publisher(
      folder, job, {address, this_process("scheduler")}, engine::generate_sample,
      [&](const events::Receipt& receipt) { actors::send_receipt(scheduler, receipt); });
  publisher.console().say(describe(job, facts));
  publisher.console().say(
      concat("scheduler at ", address, ", waiting for ", counted(job.cluster.workers, "worker")));
  tell(Announcement{address, job::digest_of(job), job.output, folder.past().step,
                    job.cluster.max_restarts, job.checkpoint.grace});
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
      job, checked.facts, control::timeline_of(job, checked.facts).last_step,
      arguments.overwrite ? report::IfPresent::overwrite : report::IfPresent::keep,
      engine::companions_of(job));
  if (folder.is_finished()) {
    for (const std::string& text : folder.notices()) std::cerr << "notice: " << text << '\n';
    std::cout << "this run is already finished; the model is "
              << printable(folder.files().model().string()) << '\n';
    return ExitStatus::done;
  }

  actors::NetworkConfig config;
  caf::actor_system system(config);
  exit_now(ExitStatus{guard([&] { return serve(arguments, job, checked.facts, folder, system); })});
}

}  // namespace troupe::apps
