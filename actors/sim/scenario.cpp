#include "actors/sim/scenario.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "actors/sim/simulation.hpp"
#include "messages/overloaded.hpp"
#include "messages/text.hpp"
#include "runtime/plan/ranks.hpp"

namespace troupe::sim {
namespace {

using namespace std::chrono_literals;
using Seconds = Simulation::Seconds;

constexpr Seconds lease = 2s;
constexpr int layers_per_stage = 2;
/// Beyond so many workers a seed has one failure, and stays quick.
constexpr int large_job = 256;

/// What a trace says of an event; nothing of most.
std::string describe(const events::Event& event) {
  const Overloaded words{
      [](const events::Planned& planned) {
        return concat("generation ", planned.generation, ": ",
                      counted(planned.plan.mesh.size(), "worker"), " from step ", planned.step);
      },
      [](const events::Stepped& stepped) { return concat("step ", stepped.report.step); },
      [](const events::Saved& saved) { return concat("saved step ", saved.step); },
      [](const events::MemberLost& lost) {
        return plan::describe(lost.row) + " lost: " + lost.cause;
      },
      [](const events::MemberLeft& left) {
        return plan::describe(left.row) + " left: " + left.cause;
      },
      [](const events::Notice& notice) { return notice.text; },
      [](const events::Ended& ended) { return "ended: " + ended.reason; },
      [](const auto& /*other*/) { return std::string(); }};
  return std::visit(words, event);
}

class Scenario {
 public:
  Scenario(std::uint64_t seed, const ScenarioOptions& options)
      : options_(options),
        random_(~seed),
        steps_alone_(options.steps_alone ||
                     (seed % 8 == 2 && !options.workers && !options.has_partition)),
        is_partitioned_(options.has_partition ||
                        (seed % 4 == 0 && !options.workers && !steps_alone_)),
        is_varied_(seed % 2 == 1 && !options.workers && !options.stages && !is_partitioned_ &&
                   !steps_alone_),
        job_(choose_job()),
        simulation_(job_, facts(), seed) {}

  Outcome run() {
    simulation_.supervise();
    simulation_.shared().bug = options_.bug;
    simulation_.shared().steps_alone = steps_alone_;
    simulation_.shared().before_step = [this](int /*rank*/, Step step) {
      latest_step_ = step;
      if (std::exchange(will_throw_, false)) throw std::runtime_error("a passing error");
    };
    wait_for_first_fault();
    for (int left = is_large() ? 1 : pick(1, 6); left > 0 && !is_over(); --left) {
      inject();
      if (left > 1) wait_for_next_fault();
    }
    if (!wait_until([] { return false; }, 10min)) violate("the job did not end");

    Outcome outcome{faults_,
                    kills_in_commit_,
                    simulation_.shared().violations,
                    generations_,
                    simulation_.load().messages,
                    simulation_.load().real_time.count()};
    return outcome;
  }

 private:
  struct Fault {
    int weight;
    void (Scenario::*inject)();
  };

  int pick(int lowest, int highest) {
    return lowest + static_cast<int>(random_() % (highest - lowest + 1));
  }

  /// Each order of magnitude is as likely as the next.
  Seconds pick(Seconds shortest, Seconds longest) {
    return shortest * std::pow(longest / shortest, pick(0, 1000) / 1000.0);
  }

  bool is_large() const { return options_.workers > large_job; }
  int replica_size() const { return static_cast<int>(job_.cluster.replica_size()); }

  job::Job choose_job() {
    job::Job job{.output = "/run", .model = {.kind = "stand-in"}, .data = {.kind = "stand-in"}};
    if (is_varied_) choose_roles(job);
    choose_layout(job);
    job.train.steps = options_.steps.value_or(pick(8, 24));
    job.train.batch = std::max<std::int64_t>(8, 2 * job.cluster.workers);
    job.train.micro_batch = 2;
    job.checkpoint.every = {pick(2, 12)};
    if (pick(0, 3) == 0) job.checkpoint.every = {std::nullopt, 1};
    if (pick(0, 1) == 0) job.checkpoint.best = "loss";
    job.cluster.lease = lease.count();
    job.cluster.timeout = 60;
    job.cluster.max_restarts = 1000;
    if (steps_alone_) choose_rounds(job);
    return job;
  }

  void choose_rounds(job::Job& job) {
    const int round = pick(1, 8);
    const int fragments = pick(1, std::min(round, 3));
    job.train.average = job::Average::weights;
    job.train.average_every = round;
    job.outer.fragments = fragments;
    job.outer.overlap = pick(0, round / fragments);
  }

  void choose_roles(job::Job& job) {
    const int kind = pick(0, 2);
    if (kind == 1) job.data.kind = "loop";
    if (kind == 2) {
      job.train = {.trainer = job::Trainer::parameter_server, .mode = job::Mode::sync};
      job.cluster.servers = pick(1, 2);
    }
    if (kind != 1) job.cluster.samplers = pick(0, 2);
    for (int host = pick(0, 1) * pick(1, 3); host > 0; --host)
      job.cluster.hosts.push_back(concat("host:", host));
  }

  void choose_layout(job::Job& job) {
    job::Cluster& cluster = job.cluster;
    if (job.data.kind != "loop" && !job.train.uses_tables()) {
      cluster.stages = options_.stages.value_or(options_.workers ? 1 : std::max(1, pick(0, 3)));
      cluster.shards = !options_.workers && pick(0, 7) == 0 ? 2 : 1;
    }
    cluster.workers =
        options_.workers.value_or(cluster.replica_size() * pick(1, cluster.stages > 1 ? 2 : 4));
    cluster.schedule = static_cast<Schedule>(pick(0, schedule_names.size() - 1));
    cluster.spares = pick(0, 3) == 0 ? 1 : 0;
    if (steps_alone_)
      job.outer.wire =
          cluster.shards == 1 && pick(0, 1) == 0 ? job::Wire::int4 : job::Wire::float32;
    if (!is_partitioned_) return;
    cluster.partition = static_cast<job::Partitioned>(pick(cluster.replica_size() > 1 ? 0 : 1, 2));
    cluster.parity = cluster.partition == job::Partitioned::none || pick(0, 7) > 0;
    if (!options_.workers && pick(0, 7) == 0)
      cluster.workers = cluster.replica_size() * pick(3, 10);
  }

  /// An epoch has seven steps, of which the last is short.
  job::Facts facts() const {
    job::Facts facts{
        .train_samples = 6 * job_.train.batch + 3, .test_samples = 5, .metrics = {"loss"}};
    for (int layer = 0; layer < layers_per_stage * options_.stages.value_or(3); ++layer) {
      facts.layers.push_back({std::to_string(layer), {}, 1.0});
    }
    return facts;
  }

  // -- Time ---------------------------------------------------------------------------------------

  bool is_over() { return is_done_ || !simulation_.shared().violations.empty(); }

  /// Tells whether the condition came true, or the job ended, within the limit.
  bool wait_until(const std::function<bool()>& condition, Seconds limit) {
    return simulation_.run_until(
        [&] {
          follow_history();
          return is_over() || condition();
        },
        limit);
  }

  void wait_for(Seconds duration) {
    wait_until([] { return false; }, duration);
  }

  void wait_for_first_fault() {
    const Step step =
        pick(0, 4) == 0 && !is_large() ? 0 : 1 + static_cast<Step>(random_() % *job_.train.steps);
    const Seconds moment = simulation_.elapsed() + pick(1ms, 20ms);
    wait_until(
        [&] {
          return latest_step_ >= std::max<Step>(step, 1) ||
                 (step == 0 && simulation_.elapsed() > moment);
        },
        10min);
    if (step > 0 && step < *job_.train.steps) wait_for(pick(10us, 500us));
  }

  void wait_for_next_fault() {
    if (pick(0, 1) == 0) return wait_for(pick(10us, 2 * lease));
    wait_until([&, before = generations_] { return generations_ > before; }, 2 * lease);
    wait_for(pick(10us, 10ms));
  }

  void follow_history() {
    const std::vector<events::Event>& history = simulation_.history();
    for (; events_seen_ < history.size(); ++events_seen_) {
      const events::Event& event = history[events_seen_];
      if (options_.trace) trace(describe(event));
      if (const auto* planned = std::get_if<events::Planned>(&event)) {
        ++generations_;
        const bool is_redundant = steps_alone_ ? job_.cluster.workers > replica_size()
                                               : job_.cluster.parity && job_.cluster.workers > 1;
        if (planned->step < last_stepped_ && harms_ == 1 && is_redundant)
          violate("one fault has cost steps, though the job has parity or another replica");
        known_ = planned->members;
        known_.insert(known_.end(), planned->others.begin(), planned->others.end());
      }
      if (const auto* stepped = std::get_if<events::Stepped>(&event))
        last_stepped_ = stepped->report.step;
      if (const auto* ended = std::get_if<events::Ended>(&event)) on_end(*ended);
    }
  }

  /// A user starts the job again after a stop or a full disk, perhaps on another layout.
  void on_end(const events::Ended& ended) {
    is_done_ = ended.status == ExitStatus::done;
    if (is_done_) return;
    if (ended.status != ExitStatus::stopped && ended.reason.find(full_disk) == std::string::npos) {
      return violate("the job failed: " + ended.reason);
    }
    simulation_.kill_scheduler();
    start_afresh();
    restart_scheduler_soon();
  }

  void start_afresh() {
    ++harms_;
    for (const int worker : simulation_.live_workers()) simulation_.kill_worker(worker);
    simulation_.supervise();
    choose_layout(job_);
  }

  void restart_scheduler_soon() {
    simulation_.after(pick(1ms, 2 * lease), [this] {
      if (!simulation_.has_scheduler()) simulation_.start_scheduler(job_);
    });
  }

  // -- Faults -------------------------------------------------------------------------------------

  void inject() {
    static const std::vector<Fault> faults = {
        {6, &Scenario::kill_worker},    {2, &Scenario::kill_two},
        {4, &Scenario::freeze_worker},  {3, &Scenario::cut_off_worker},
        {2, &Scenario::delay},          {2, &Scenario::reset_connection},
        {4, &Scenario::kill_scheduler}, {1, &Scenario::freeze_scheduler},
        {1, &Scenario::kill_all},       {3, &Scenario::join},
        {2, &Scenario::leave},          {2, &Scenario::scale},
        {1, &Scenario::stop},           {1, &Scenario::throw_error},
        {1, &Scenario::fill_disk},      {1, &Scenario::damage_checkpoint}};
    ++faults_;
    ++harms_;
    if (is_large()) return kill_worker();
    if (is_partitioned_ && pick(0, 2) == 0) return kill_in_commit();
    if (is_varied_ && pick(0, 4) == 0) return job_.cluster.hosts.empty() ? hang() : kill_agent();
    std::vector<const Fault*> lots;
    for (const Fault& fault : faults) lots.insert(lots.end(), fault.weight, &fault);
    (this->*lots[random_() % lots.size()]->inject)();
  }

  /// With no worker to harm, one is started instead.
  void harm_a_worker(const std::string& how, const std::function<void(int)>& harm) {
    const std::vector<int> live = simulation_.live_workers();
    if (live.empty()) return join();
    const int worker = live[random_() % live.size()];
    trace(concat("* ", how, " pid ", 1000 + worker));
    harm(worker);
  }

  /// For less than a lease, or for more.
  void harm_for_a_while(const std::string& how, void (Simulation::*set)(int, bool)) {
    harm_a_worker(how, [&](int worker) {
      (simulation_.*set)(worker, true);
      simulation_.after(pick(0, 1) == 0 ? pick(1ms, lease) : pick(lease, 1.5 * lease),
                        [=, this] { (simulation_.*set)(worker, false); });
    });
  }

  void kill_worker() {
    harm_a_worker("kill", [this](int worker) { simulation_.kill_worker(worker); });
  }

  /// One that no scheduler has known would not be replaced.
  void hang() {
    if (known_.empty()) return kill_worker();
    const int pid = known_[random_() % known_.size()].member.pid;
    trace(concat("* freeze for good pid ", pid));
    simulation_.set_worker_frozen(pid - 1000, true);
  }

  void kill_agent() {
    const int host = pick(0, static_cast<int>(job_.cluster.hosts.size()) - 1);
    trace(concat("* kill agent ", host));
    simulation_.kill_agent(host, pick(1ms, 3 * lease));
  }

  /// Any worker, while any is in that phase.
  void kill_in_commit() {
    const int phase = pick(1, 2);
    const auto is_in_phase = [&] {
      return std::ranges::any_of(simulation_.shared().processes, [&](const Hardware* process) {
        return process->commit_phase == phase && !process->port.is_dead();
      });
    };
    wait_until(is_in_phase, 50ms);
    wait_for(pick(1us, 300us));
    if (is_in_phase()) ++kills_in_commit_.at(phase - 1);
    kill_worker();
  }

  void kill_two() {
    ++harms_;
    kill_worker();
    kill_worker();
  }

  void freeze_worker() { harm_for_a_while("freeze", &Simulation::set_worker_frozen); }
  void cut_off_worker() { harm_for_a_while("cut off", &Simulation::set_worker_cut_off); }

  void delay() {
    harm_a_worker("delay", [this](int worker) {
      simulation_.set_worker_delay(worker, pick(1ms, lease));
      simulation_.after(pick(1ms, 3 * lease),
                        [=, this] { simulation_.set_worker_delay(worker, 200us); });
    });
  }

  void reset_connection() {
    harm_a_worker("disconnect", [this](int worker) { simulation_.reset_connection(worker); });
  }

  void leave() {
    harm_a_worker("SIGTERM to", [this](int worker) { simulation_.ask_to_leave(worker); });
  }

  void kill_scheduler() {
    trace("* kill the scheduler");
    simulation_.kill_scheduler();
    restart_scheduler_soon();
  }

  void freeze_scheduler() {
    trace("* freeze the scheduler");
    simulation_.set_scheduler_frozen(true);
    simulation_.after(pick(1ms, 3 * lease), [this] { simulation_.set_scheduler_frozen(false); });
  }

  void kill_all() {
    kill_scheduler();
    trace("* kill every worker");
    start_afresh();
  }

  void join() {
    trace("* start workers by hand");
    simulation_.add_workers(pick(1, replica_size()));
  }

  void scale() {
    const int workers = replica_size() * pick(1, 3);
    trace(concat("* scale to ", workers));
    simulation_.command(scale_request{workers}, [](const command_result& /*result*/) {});
  }

  void stop() {
    trace("* stop");
    simulation_.send_to_scheduler(stop_request{ExitStatus::stopped, "on request"});
  }

  /// A third in a row would rightly end the job.
  void throw_error() {
    if (++errors_thrown_ > 2) return kill_worker();
    trace("* throw");
    will_throw_ = true;
  }

  void fill_disk() {
    trace("* fill the disk");
    simulation_.shared().failing_writes = 1;
    simulation_.command(checkpoint_request{}, [](const command_result& /*result*/) {});
  }

  void damage_checkpoint() {
    trace("* damage the newest checkpoint");
    simulation_.folder().damage_newest_checkpoint();
    kill_two();
  }

  void violate(const std::string& what) { simulation_.shared().violations.push_back(what); }

  void trace(const std::string& text) {
    if (!options_.trace || text.empty()) return;
    options_.trace(
        concat(std::fixed, std::setprecision(6), simulation_.elapsed().count(), "  ", text));
  }

  const ScenarioOptions& options_;
  Random random_;
  const bool steps_alone_;
  const bool is_partitioned_;
  const bool is_varied_;  ///< it may have a loop, servers, samplers or agents
  job::Job job_;
  Simulation simulation_;
  int faults_ = 0;
  int harms_ =
      0;  ///< of which a job with parity or lone replicas survives any one, and repeats no step
  std::array<int, 2> kills_in_commit_{};
  Step last_stepped_ = 0;
  int errors_thrown_ = 0;
  bool will_throw_ = false;
  Step latest_step_ = 0;
  std::size_t events_seen_ = 0;
  Generation generations_ = 0;
  std::vector<RankedMember> known_;
  bool is_done_ = false;
};

}  // namespace

Outcome run_scenario(std::uint64_t seed, const ScenarioOptions& options) {
  return Scenario(seed, options).run();
}

}  // namespace troupe::sim
