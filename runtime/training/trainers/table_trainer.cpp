
#include "messages/text.hpp"
#include "runtime/job/facts.hpp"
#include "runtime/tables/generations.hpp"
#include "runtime/tables/store.hpp"
#include "runtime/training/compute/watching.hpp"
#include "runtime/training/device_setup.hpp"
#include "runtime/training/trainers/learner.hpp"
#include "runtime/training/trainers/make.hpp"
#include "runtime/training/trainers/relay.hpp"
#include "runtime/training/trainers/storage.hpp"
#include "runtime/training/trainers/table_context.hpp"

namespace troupe::training {
namespace {

/// The same for all generations of a run, and for no other run.
std::string default_group(const std::string& owner) {
  std::uint64_t hash = 0;
  for (const unsigned char letter : owner) hash = tables::scramble(hash + letter);
  return concat("job-", std::hex, hash);
}

/// What all trainers with tables share: their generations, evaluations and checkpoints.
class TableTrainer : public worker::Trainer {
 public:
  TableTrainer(job::Job job, const Process& process)
      : job_(std::move(job)), process_(process), listener_(*process.gateway) {}
  TableTrainer(const TableTrainer&) = delete;
  TableTrainer& operator=(const TableTrainer&) = delete;
  ~TableTrainer() override { leave(); }

  std::vector<std::string> prepare() override {
    materials_.emplace(job_, process_.exchange);
    inventory_.emplace(job_, materials_->model);
    return describe_data(job::fingerprints_of(job_), materials_->sources);
  }

  void disconnect() override { leave(); }

  void freeze(state_report& report) override {
    // Generations only count up, so those are of a run that has since been overwritten.
    if (order_.generation >= report.generation) reports_.reset();
    if (!reports_) return;
    report.holding.generation = order_.generation;
    report.steps = reports_->unrecorded();
  }

  void enter(const init_train& order, const worker::CheckpointFiles& checkpoint,
             const std::stop_token& stop) override {
    order_ = order;
    reports_.reset();
    halt_ = {};
    on_stop_.emplace(stop, [halt = halt_]() mutable { halt.request_stop(); });
    process_.activity.show_step(order.step);
    adopt_plan(job_, order.plan);
    open_device();
    const auto open_as_leader = find_tables();
    if (order.plan.rank != 0) return;
    client_ = open_as_leader();
    if (order.origin != Origin::own) {
      tables::create(*client_, *inventory_, order);
      load_tables(*materials_, *inventory_, checkpoint, *client_);
    } else if (const auto lost = tables::roll_forward(*client_)) {
      throw worker::TablesLost(concat("server ", *lost, " no longer has the job's tables"));
    }
    client_->ask_all(tables::Seal{});
  }

  std::string create_comm_id() override { return device_->backend().create_id(); }

  void connect(const worker::Connection& connection) override {
    groups_.emplace(*device_, job_.cluster, order_.plan, connection);
  }

  void sync(const weights_sync& /*order*/) override {
    if (!client_) client_ = open_tables_();
    const data::Sources& sources = materials_->sources;
    const WorkerPlan& plan = order_.plan;
    watcher_.emplace(materials_->job, materials_->model, *sources.train,
                     post_of(job_, plan, groups_->connection()));
    watcher_->start_from(order_.step);
    // NOLINTNEXTLINE(modernize-make-unique): it refers to itself, so it must be made in place
    context_.reset(new TableContext{
        .materials = *materials_,
        .job = materials_->job,
        .inventory = *inventory_,
        .timeline = job::timeline_of(job_, {job::samples_per_epoch(job_, sources.train->size()),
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

  void run(const run_steps& order, const worker::StepListener& listener) override {
    reports_->listen(listener, order.recorded);
    process_.activity.show_step(order.first);
    process_.activity.show(Activity::Kind::computing);
    routine_->run(order.first, order.last);
  }

  worker::Evaluation evaluate(const run_evaluation& order) override {
    settle(order.step, order.step == context_->timeline.last_step);
    return training::evaluate(*context_, *client_);
  }

  std::unique_ptr<worker::Snapshot> snapshot(const checkpoint_start& order) override {
    settle(order.step, order.ends_run);
    if (order.is_last) watcher_->finish();
    const WorkerPlan& plan = order_.plan;
    return snapshot_of(*inventory_, {order.step, plan.rank, plan.mesh.size(), client_->servers()},
                       open_tables_);
  }

 private:
  void leave() {
    halt_.request_stop();
    on_stop_.reset();
    if (groups_) groups_->close();  // first, as their operations use the routine's memory
    routine_.reset();
    context_.reset();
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
    device_ = training::open_device(job_, plan);
    devices_gpu_ = plan.gpu;
  }

  /// Sets `open_tables_`, and gives the same for the first connection of the generation.
  std::function<tables::Client()> find_tables() {
    if (!job_.train.uses_servers()) {
      if (order_.origin == Origin::own) return open_tables_;
      return open_tables_ = [store = std::make_shared<tables::Store>(tables::Locking::none)] {
        return tables::Client(
            [store](const tables::Request& request) { return store->handle(request); });
      };
    }
    const TablesPlan& plan = order_.tables;
    const job::Cluster& cluster = job_.cluster;
    tables::ServerAccess access{
        process_.gateway,
        plan.servers,
        {.group = cluster.group.empty() ? default_group(plan.owner) : cluster.group,
         .owner = plan.owner,
         .session = plan.session,
         .generation = order_.generation,
         .linger_seconds = cluster.timeout},
        net::Seconds(cluster.timeout),
        halt_.get_token()};
    open_tables_ = [access] { return tables::Client(access); };
    access.opening.leads = true;
    return [access] { return tables::Client(access); };
  }

  std::unique_ptr<Routine> make_routine() {
    if (job_.train.trainer == job::Trainer::device_cache) return make_device_cache(*context_);
    if (job_.train.is_in(job::Mode::sync)) return make_lockstep(*context_);
    if (order_.plan.rank >= order_.plan.readers()) return make_stage_server(*context_, listener_);
    return make_free_running(*context_, *process_.gateway);
  }

  /// All workers call it. When it returns, the tables have the whole state at that step.
  void settle(Step step, bool ends_run) {
    if (std::exchange(settled_at_, step) != step) {
      routine_->drain();
      groups_->job().barrier().wait();
      routine_->write_back(*client_);
      groups_->job().barrier().wait();
    }
    if (const auto maintenance = final_maintenance(*context_, step); maintenance && ends_run)
      client_->ask_all(*maintenance);
  }

  const job::Job job_;
  const Process process_;
  RelayListener listener_;
  std::optional<Materials> materials_;
  std::optional<Inventory> inventory_;
  std::shared_ptr<device::Device> device_;
  int devices_gpu_ = -1;

  // Of the last generation.
  init_train order_;
  std::stop_source halt_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
  std::function<tables::Client()> open_tables_;
  std::optional<tables::Client> client_;
  std::optional<Groups> groups_;
  std::optional<Reports> reports_;
  std::optional<watch::Watcher> watcher_;
  std::unique_ptr<TableContext> context_;
  std::unique_ptr<Routine> routine_;
  Step settled_at_ = 0;
};

}  // namespace

std::unique_ptr<worker::Trainer> make_table_trainer(const job::Job& job, const Process& process) {
  return std::make_unique<TableTrainer>(job, process);
}

}  // namespace troupe::training
