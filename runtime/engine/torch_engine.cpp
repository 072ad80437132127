#include <cstdlib>
#include <optional>
#include <utility>

#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>

#include "messages/text.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/device/open.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/executor.hpp"
#include "runtime/engine/flat.hpp"
#include "runtime/engine/initial_weights.hpp"
#include "runtime/engine/optimizer.hpp"
#include "runtime/engine/state_copy.hpp"

namespace troupe::engine {
namespace {

std::unique_ptr<device::Device> open_device(const job::Cluster& cluster, const WorkerPlan& plan) {
  at::get_num_threads();  // or the next call would lose to another thread's value
  at::set_num_threads(plan.threads);
  // Backward passes, and so the reducer's hooks, must run on the thread that owns the groups.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);

  if (plan.gpu >= 0) {
    // NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    if (plan.shares_gpu) {
      ::setenv("NCCL_HOSTID", concat("troupe-", plan.rank).c_str(), 1);
      ::setenv("NCCL_NET", "Socket", 0);
      ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    }
    return device::open_gpu(plan.gpu);
  }
  if (cluster.transport == job::Transport::shm) return device::open_cpu(comm::CpuTransport::shm);
  if (cluster.transport == job::Transport::gloo) return device::open_cpu(comm::CpuTransport::gloo);
  return device::open_cpu(comm::CpuTransport::automatic);
}

/// A GPU needs large messages to fill its links. A CPU does best with what is still in its cache.
std::int64_t bucket_bytes(const job::Cluster& cluster, const WorkerPlan& plan) {
  return cluster.bucket_bytes.value_or(plan.gpu >= 0 ? 25 << 20 : 1 << 20);
}

/// What outlives a generation: the model, its state and its data.
struct Replica {
  Replica(job::Job settings, const WorkerPlan& plan)
      : job(std::move(settings)),
        device(open_device(job.cluster, plan)),
        sources(data::open_sources(job)),
        model(models::make_model(job, *sources.train)),
        loss(models::make_loss(job)),
        network(model, plan, job.train.precision, data::torch_device(*device)),
        weights(network.state(), job.model, data::torch_device(*device)),
        reducer(weights, *device, bucket_bytes(job.cluster, plan)),
        optimizer(job.optimizer, weights) {}

  void take_initial_weights() {
    const InitialWeights initial(job, model);
    models::State& state = network.state();
    for (models::Variable* variable : state.variables()) {
      variable->value.detach().copy_(state.local_block(*variable, initial.value_of(*variable)));
    }
  }

  const job::Job job;
  const std::unique_ptr<device::Device> device;
  const data::Sources sources;
  const models::Model model;
  const std::unique_ptr<models::Loss> loss;
  Network network;
  Weights weights;
  Reducer reducer;
  Optimizer optimizer;
};

/// What lasts for one generation: the groups, and all that depends on this worker's rank.
struct Membership {
  Membership(Replica& own, const WorkerPlan& plan, const Connection& connection)
      : ballot(own.weights, own.reducer.gradients(), plan, own.job.train.average, *own.device),
        groups(*own.device, own.job.cluster, plan, connection),
        executor({own.job, *own.device, own.model, own.network, *own.loss, own.weights, own.reducer,
                  ballot, groups, idle},
                 own.sources, plan) {
    own.reducer.join(groups, plan, own.job.train.average);
  }
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() { groups.close(); }

  IdleClock idle;
  Ballot ballot;
  Groups groups;
  Executor executor;
};

class TorchEngine : public Engine {
 public:
  void load(const job::Job& job, const WorkerPlan& plan) override {
    plan_ = plan;
    own_.emplace(job, plan);
    if (plan.coordinate().replica == 0) own_->take_initial_weights();
  }

  std::string create_comm_id() override { return own_->device->backend().create_id(); }

  void connect(const Connection& connection) override { member_.emplace(*own_, plan_, connection); }

  void sync_weights(int source_replica) override {
    broadcast_to_replicas(groups(), own_->weights.arrays(), source_replica);
    broadcast_to_replicas(groups(), own_->optimizer.arrays(), source_replica);
    broadcast_to_shards(groups(), own_->network.state());
    groups().synchronize();
    own_->optimizer.reread_state();
    own_->weights.adopt_buffers();
  }

  void compute_gradients(const Batch& batch, const Instructions& instructions) override {
    member_->idle.restart();
    own_->reducer.begin_step();
    member_->ballot.begin_step();
    member_->executor.train(batch, instructions);
  }

  void finish_reductions() override {
    member_->idle.during([this] {
      own_->reducer.finish();
      if (own_->weights.has_buffers()) {
        broadcast_to_replicas(groups(), {own_->weights.proposed_buffers()}, 0);
      }
    });
  }

  Vote vote() override {
    member_->ballot.measure_gradients();
    const Vote vote = member_->idle.during([this] { return member_->ballot.cast(groups()); });
    member_->executor.release_staging();
    return vote;
  }

  void apply(const Update& update) override {
    // A replica that steps alone may have had nothing of a short batch.
    if (update.gradient_divisor > 0) own_->optimizer.step(update, own_->reducer.used());
    own_->weights.commit_buffers();
  }

  void average_weights() override {
    member_->idle.during(
        [this] { average_over_replicas(groups(), own_->weights.trained_values()); });
  }

  double idle_share() const override { return member_->idle.share(); }

  // Replicas that step alone evaluate their mean, and then go on from where they were.
  Evaluation evaluate(const Instructions& instructions) override {
    const at::Tensor& values = own_->weights.trained_values();
    const at::Tensor own_values = steps_alone() ? values.clone() : at::Tensor();
    if (steps_alone()) average_weights();
    const Evaluation evaluation = member_->executor.evaluate(instructions);
    if (steps_alone()) values.copy_(own_values);
    return plan_.coordinate().shard == 0 ? evaluation : Evaluation{};
  }

  void save_model(const std::filesystem::path& file) override {
    // No vote follows the last update, so nothing else would notice.
    if (!is_finite(own_->weights.trained_values())) {
      throw std::runtime_error("the last step has left weights that are NaN or infinite");
    }
    const checkpoint::TensorMap variables = gather_variables(groups(), own_->network.state());
    if (plan_.coordinate().shard == 0) checkpoint::write_tensors(file, variables);
  }

 private:
  const Groups& groups() const { return member_->groups; }
  bool steps_alone() const { return own_->job.train.average == job::Average::weights; }

  WorkerPlan plan_;
  std::optional<Replica> own_;
  std::optional<Membership> member_;  // ends first: its operations may refer to the state
};

}  // namespace

std::unique_ptr<Engine> make_engine() { return std::make_unique<TorchEngine>(); }

}  // namespace troupe::engine
