#include "runtime/engine/replica.hpp"

#include <cstdlib>
#include <utility>

#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>

#include "messages/text.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/device/open.hpp"
#include "runtime/engine/initial_weights.hpp"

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

}  // namespace

Replica::Replica(job::Job settings, const WorkerPlan& plan)
    : job(std::move(settings)),
      device(open_device(job.cluster, plan)),
      sources(data::open_sources(job)),
      model(models::make_model(job, *sources.train)),
      loss(models::make_loss(job)),
      network(model, plan, job.train.precision, data::torch_device(*device)),
      weights(network.state(), job.model, data::torch_device(*device)),
      reducer(weights, *device, bucket_bytes(job.cluster, plan)),
      optimizer(job.optimizer, weights) {}

void Replica::take_initial_weights() {
  const InitialWeights initial(job, model);
  models::State& state = network.state();
  for (models::Variable* variable : state.variables()) {
    variable->value.detach().copy_(state.local_block(*variable, initial.value_of(*variable)));
  }
}

}  // namespace troupe::engine
