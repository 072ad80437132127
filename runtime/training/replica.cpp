#include "runtime/training/replica.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <unistd.h>

#include "messages/text.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/device/open.hpp"
#include "runtime/os/host.hpp"
#include "runtime/training/sampling.hpp"
#include "runtime/training/state/initial_weights.hpp"
#include "runtime/training/sync/bucket_reducer.hpp"
#include "runtime/training/sync/tree_reducer.hpp"

namespace troupe::training {
namespace {

/// A GPU needs large messages to fill its links. A CPU does best with what is still in its cache.
std::int64_t bucket_bytes(const job::Cluster& cluster, const WorkerPlan& plan) {
  return cluster.bucket_bytes.value_or(plan.gpu >= 0 ? 25 << 20 : 1 << 20);
}

std::unique_ptr<Reducer> make_reducer(const Replica& own) {
  const job::Job& job = own.job;
  if (job.train.reproducible) {
    return std::make_unique<TreeReducer>(own.weights, own.network, own.device);
  }
  return std::make_unique<BucketReducer>(own.weights, own.network, own.device, job.train.average,
                                         bucket_bytes(job.cluster, own.first_plan));
}

void choose_gpu_kernels(const job::Train& train, const WorkerPlan& plan) {
  at::Context& torch = at::globalContext();
  if (train.precision == job::Precision::tf32) {
    torch.setAllowTF32CuBLAS(true);
    torch.setAllowTF32CuDNN(true);
  }
  if (train.reproducible) {
    ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
    // If it only warned, attention's backward pass would keep its faster, unordered sums.
    torch.setDeterministicAlgorithms(true, /*warn_only=*/false);
    torch.setDeterministicFillUninitializedMemory(false);
    torch.setBenchmarkCuDNN(false);
  } else if (plan.mesh.stages == 1) {
    // The search frees memory, which waits for a pipeline's transfers in flight.
    torch.setBenchmarkCuDNN(true);
  }
}

}  // namespace

Materials::Materials(job::Job settings, std::shared_ptr<cluster::BatchExchange> batches)
    : job(std::move(settings)),
      sources(data::open_sources(job)),
      model(models::make_model(job, *sources.train)),
      loss(models::make_loss(job, sources)),
      exchange(std::move(batches)) {
  if (exchange) offer_batches(*exchange, sources);
}

void adopt_plan(const job::Train& train, const WorkerPlan& plan) {
  if (device::takes_gpu_paths(plan.gpu >= 0 ? device::Kind::cuda : device::Kind::cpu)) {
    choose_gpu_kernels(train, plan);
  }
  adopt_threads(plan);
}

void adopt_threads(const WorkerPlan& plan) {
  at::get_num_threads();  // or the next call would lose to another thread's value
  at::set_num_threads(plan.threads);
  // Backward passes, and so the reducer's hooks, must run on the thread that owns the groups.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

std::shared_ptr<device::Device> open_device(const job::Job& job, const WorkerPlan& plan) {
  if (plan.gpu >= 0) {
    // NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
    if (plan.shares_gpu) {
      ::setenv("NCCL_HOSTID", concat("troupe-", os::host_name(), '-', ::getpid()).c_str(), 1);
      ::setenv("NCCL_NET", "Socket", 0);
      ::setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    }
    return device::open_gpu(plan.gpu);
  }
  const job::Transport transport = job.cluster.transport;
  if (transport == job::Transport::shm) return device::open_cpu(comm::CpuTransport::shm);
  if (transport == job::Transport::gloo) return device::open_cpu(comm::CpuTransport::gloo);
  return device::open_cpu(comm::CpuTransport::automatic);
}

Replica::Replica(const Materials& of_job, device::Device& on_device, const WorkerPlan& plan)
    : materials(of_job),
      job(of_job.job),
      device(on_device),
      first_plan(plan),
      network(materials.model, plan, job.train, data::torch_device(device)),
      weights(network.state(), job.model, data::torch_device(device)),
      reducer(make_reducer(*this)),
      optimizer(job.optimizer, weights, reducer->gradients()) {}

bool Replica::suits(const WorkerPlan& plan) const {
  const Coordinate before = first_plan.coordinate();
  return plan.coordinate().stage == before.stage && plan.coordinate().shard == before.shard &&
         std::ranges::equal(plan.net_map, first_plan.net_map, {}, &Chunk::layers, &Chunk::layers);
}

void Replica::take_initial_weights() {
  const InitialWeights initial(job, materials.model);
  models::State& state = network.state();
  for (models::Variable* variable : state.variables()) {
    variable->value.detach().copy_(state.local_block(*variable, initial.value_of(*variable)));
  }
}

}  // namespace troupe::training
