#include "runtime/trainers/make.hpp"

#include "messages/text.hpp"
#include "runtime/control/job_shape.hpp"
#include "runtime/engine/watching.hpp"
#include "runtime/tables/shard.hpp"
#include "runtime/trainers/learner.hpp"
#include "runtime/trainers/relay.hpp"
#include "runtime/trainers/routines.hpp"
#include "runtime/trainers/storage.hpp"
#include "runtime/trainers/updates.hpp"

namespace troupe::trainers {
namespace {

/// The same for all generations of a run, and for no other run.
std::string default_group(const std::string& owner) {
  std::uint64_t hash = 0;
  for (const unsigned char letter : owner) hash = tables::scramble(hash + letter);
  return concat("job-", std::hex, hash);
}

/// What all trainers with tables share: their generations, evaluations and checkpoints.
class TableTrainer : public engine::Trainer {
 public:
  TableTrainer(job::Job job, const Premises& premises)
      : job_(std::move(job)), premises_(premises), switchboard_(premises.door) {}
  TableTrainer(const TableTrainer&) = delete;
  TableTrainer& operator=(const TableTrainer&) = delete;
  ~TableTrainer() override { leave(); }

  std::vector<std::string> prepare() override {
    materials_.emplace(job_, premises_.exchange);
    inventory_.emplace(job_, materials_->model);
    return engine::describe_data(job::fingerprints_of(job_), materials_->sources);
  }

  void disconnect() override { leave(); }

  void freeze(state_report& report) override {
    // Generations only count up, so those are of a run that has since been overwritten.
    if (order_.generation >= report.generation) reports_.reset();
    if (!reports_) return;
    report.holding.generation = order_.generation;
    report.steps = reports_->unrecorded();
  }

  void enter(const init_train& order, const std::stop_token& stop) override {
    order_ = order;
    reports_.reset();
    halt_ = {};
    on_stop_.emplace(stop, [halt = halt_]() mutable { halt.request_stop(); });
    premises_.activity.show_step(order.step);
    engine::adopt_plan(job_.train, order.plan);
    open_device();
    const auto open_as_leader = find_tables();
    if (order.plan.rank != 0) return;
    client_ = open_as_leader();
    order.origin == Origin::own ? roll_forward() : load();
    client_->ask_all(tables::Seal{});
  }

  std::string create_comm_id() override { return device_->backend().create_id(); }

  void connect(const engine::Connection& connection) override {
    groups_.emplace(*device_, job_.cluster, order_.plan, connection);
  }

  void sync(const weights_sync& /*order*/) override {
    if (!client_) client_ = open_tables_();
    const data::Sources& sources = materials_->sources;
    const WorkerPlan& plan = order_.plan;
    watcher_.emplace(materials_->job, materials_->model, *sources.train,
                     engine::post_of(job_, plan, groups_->connection()));
    watcher_->start_from(order_.step);
    // NOLINTNEXTLINE(modernize-make-unique): it refers to itself, so it must be made in place
    shop_.reset(new Workshop{
        .materials = *materials_,
        .job = materials_->job,
        .inventory = *inventory_,
        .timeline = control::timeline_of(job_, {job::samples_per_epoch(job_, sources.train->size()),
                                                sources.test ? sources.test->size() : 0}),
        .order = order_,
        .device = plan.gpu < 0 ? at::Device(at::kCPU)
                               : at::Device(at::kCUDA, static_cast<at::DeviceIndex>(plan.gpu)),
        .groups = *groups_,
        .open_tables = open_tables_,
        .stop = halt_.get_token(),
        .reports = reports_.emplace(),
        .watcher = *watcher_});
    settled_at_ = order_.step;
    routine_ = make_routine();
  }

  void run(const run_steps& order, const engine::StepListener& listener) override {
    reports_->listen(listener, order.recorded);
    premises_.activity.show_step(order.first);
    premises_.activity.show(Activity::Kind::computing);
    routine_->run(order.first, order.last);
  }

  engine::Evaluation evaluate(const run_evaluation& order) override {
    settle(order.step, order.step == shop_->timeline.last_step);
    return trainers::evaluate(*shop_, *client_);
  }

  std::unique_ptr<engine::Snapshot> snapshot(const checkpoint_start& order) override {
    settle(order.step, order.ends_run);
    if (order.is_last) watcher_->finish();
    const WorkerPlan& plan = order_.plan;
    return snapshot_of(*inventory_, {order.step, plan.rank, plan.mesh.size(), client_->shards()},
                       open_tables_);
  }

 private:
  void leave() {
    halt_.request_stop();
    on_stop_.reset();
    if (groups_) groups_->close();  // first, as their operations use the routine's memory
    routine_.reset();
    shop_.reset();
    watcher_.reset();
    groups_.reset();
    client_.reset();
  }

  /// Only `device_cache` has collectives on a GPU. The others' groups are for barriers and votes.
  void open_device() {
    WorkerPlan plan = order_.plan;
    if (job_.train.trainer != job::Trainer::device_cache) plan.gpu = -1;
    if (device_ && plan.gpu == devices_gpu_) return;
    device_.reset();
    device_ = engine::open_device(job_, plan);
    devices_gpu_ = plan.gpu;
  }

  /// Sets `open_tables_`, and gives the same for the first connection of the generation.
  std::function<tables::Client()> find_tables() {
    if (!job_.train.uses_servers()) {
      if (order_.origin == Origin::own) return open_tables_;
      return open_tables_ = [shard = std::make_shared<tables::Shard>(tables::Locking::none)] {
        return tables::Client(
            [shard](const tables::Request& request) { return shard->handle(request); });
      };
    }
    const TablesPlan& plan = order_.tables;
    const job::Cluster& cluster = job_.cluster;
    tables::Servers servers{
        &premises_.door,
        plan.servers,
        {.group = cluster.group.empty() ? default_group(plan.owner) : cluster.group,
         .owner = plan.owner,
         .session = plan.session,
         .generation = order_.generation,
         .linger_seconds = cluster.timeout},
        net::Seconds(cluster.timeout),
        halt_.get_token()};
    open_tables_ = [servers] { return tables::Client(servers); };
    servers.opening.leads = true;
    return [servers] { return tables::Client(servers); };
  }

  tables::Stamp stamp_of(std::uint64_t load, std::size_t shard) const {
    return {load, static_cast<int>(shard), static_cast<int>(client_->shards())};
  }

  void load() {
    const std::uint64_t name = tables::scramble(order_.tables.session) + order_.generation;
    client_->ask_each([&](std::size_t shard) {
      return tables::Create{static_cast<const tables::Catalogue&>(*inventory_),
                            stamp_of(name, shard), order_.step, closing_turn(order_.step)};
    });
    load_tables(*materials_, *inventory_, order_.checkpoint, *client_);
  }

  /// Makes sure that the servers still have one whole state, and that all have its last step.
  void roll_forward() {
    const std::vector<tables::Status> shards = client_->ask_all(tables::Inspect{});
    for (std::size_t shard = 0; shard < shards.size(); ++shard) {
      if (shards[shard].is_whole && shards[shard].stamp == stamp_of(shards[0].stamp.load, shard))
        continue;
      throw engine::TablesLost(concat("server ", shard, " no longer has the job's tables"));
    }
    const auto step_of = [](const tables::Status& status) { return status.last_commit.step; };
    client_->ask_all(std::ranges::max_element(shards, {}, step_of)->last_commit);
  }

  std::unique_ptr<Routine> make_routine() {
    if (job_.train.trainer == job::Trainer::device_cache) return make_device_cache(*shop_);
    if (job_.train.is_in(job::Mode::sync)) return make_lockstep(*shop_);
    if (order_.plan.rank >= order_.plan.readers()) return make_station(*shop_, switchboard_);
    return make_free_running(*shop_, premises_.door);
  }

  /// All workers call it. When it returns, the tables have the whole state at that step.
  void settle(Step step, bool ends_run) {
    if (std::exchange(settled_at_, step) != step) {
      routine_->drain();
      groups_->job().barrier().wait();
      routine_->write_back(*client_);
      groups_->job().barrier().wait();
    }
    if (const auto chores = closing_chores(*shop_, step); chores && ends_run)
      client_->ask_all(*chores);
  }

  const job::Job job_;
  const Premises premises_;
  Switchboard switchboard_;
  std::optional<engine::Materials> materials_;
  std::optional<Inventory> inventory_;
  std::shared_ptr<device::Device> device_;
  int devices_gpu_ = -1;

  // Of the last generation.
  init_train order_;
  std::stop_source halt_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
  std::function<tables::Client()> open_tables_;
  std::optional<tables::Client> client_;
  std::optional<engine::Groups> groups_;
  std::optional<Reports> reports_;
  std::optional<watch::Watcher> watcher_;
  std::unique_ptr<Workshop> shop_;
  std::unique_ptr<Routine> routine_;
  Step settled_at_ = 0;
};

}  // namespace

std::unique_ptr<engine::Trainer> make_trainer(const job::Job& job, const Premises& premises) {
  return std::make_unique<TableTrainer>(job, premises);
}

}  // namespace troupe::trainers
