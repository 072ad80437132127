#include "runtime/training/device_setup.hpp"

#include <cstdlib>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <unistd.h>

#include "messages/text.hpp"
#include "runtime/device/open.hpp"
#include "runtime/job/script.hpp"
#include "runtime/os/host.hpp"

namespace troupe::training {
namespace {

void choose_gpu_kernels(const job::Job& job, const WorkerPlan& plan) {
  const job::Train& train = job.train;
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
  } else if (plan.mesh.stages == 1 && !job::is_script(job)) {
    // The search frees memory, which waits for a pipeline's transfers in flight.
    torch.setBenchmarkCuDNN(true);
  }
}

}  // namespace

void adopt_plan(const job::Job& job, const WorkerPlan& plan) {
  if (device::takes_gpu_paths(plan.gpu >= 0 ? device::Kind::cuda : device::Kind::cpu)) {
    choose_gpu_kernels(job, plan);
  }
  adopt_threads(plan);
}

void adopt_threads(const WorkerPlan& plan) {
  at::get_num_threads();  // or the next call would lose to another thread's value
  at::set_num_threads(plan.threads);
  // Backward passes, and so the gradients' hooks, must run on the thread that owns the groups.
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

}  // namespace troupe::training
