// NCCL's calls, and the rules that concern one communicator.

#include <algorithm>
#include <cstring>
#include <thread>

#include "tests/gpu/stand_in/communicator.hpp"
#include "tests/gpu/stand_in/state.hpp"

using namespace troupe::stand_in;

namespace {

// Kept for the life of the process, so that no address or id comes round again.
std::deque<Clique> cliques;
std::deque<ncclComm> communicators;

/// A thread's stay inside a call on a communicator.
class Visit {
 public:
  explicit Visit(ncclComm_t comm) : comm_(comm) {
    if (std::exchange(comm->occupied, true)) {
      breach(Rule::one_thread_at_a_time, "two threads are inside one communicator");
    }
    if (comm->released) breach(Rule::no_use_after_release, "a released communicator was used");
    // Gives a second thread its chance.
    lock.unlock();
    lock.lock();
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { comm_->occupied = false; }

  Lock lock = lock_machine();

 private:
  ncclComm_t comm_;
};

ncclResult_t in_progress() {
  ++state().counts.in_progress_answers;
  return ncclInProgress;
}

void end_job(ncclComm_t comm) {
  comm->job = nullptr;
  comm->job_was_polled = false;
  if (comm->job_stream) std::exchange(comm->job_stream, nullptr)->awaits_launch = false;
}

/// Whether the communicator may be given work, or destroyed.
bool is_ready(ncclComm_t comm) {
  if (comm->error != ncclSuccess) {
    breach(Rule::abort_after_an_error, "only an abort may follow an error");
  } else if (comm->job) {
    breach(Rule::poll_while_in_progress, "a call was made while the last one was in progress");
  }
  return comm->error == ncclSuccess && !comm->job && !comm->released;
}

ncclResult_t call(ncclComm_t comm, cudaStream_t stream, const Kernel& kernel) {
  Visit visit(comm);
  await_driver(visit.lock);
  if (!is_ready(comm)) return ncclInvalidUsage;
  if (stream->gpu != comm->gpu) breach(Rule::select_a_gpu_first, "another GPU's stream");
  if (kernel.count == 0 && !kernel.is_transfer()) return ncclSuccess;
  comm->call(kernel, stream);
  return in_progress();
}

ncclResult_t release(ncclComm_t comm, Lock& lock, Rule if_stuck) {
  if (std::exchange(comm->released, true)) return ncclInvalidArgument;
  end_job(comm);
  open_communicators().erase(comm);
  if (!wait_for_gpu(lock, comm->gpu)) {
    breach(if_stuck, "a release waits for a kernel of another communicator, which does not end");
  }
  linger(lock, &Conditions::releases_hang);
  comm->matches.clear();
  --state().counts.open_communicators;
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): ours are in our own style

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Lock lock = lock_machine();
  const std::size_t index = cliques.size();
  cliques.emplace_back();
  // Bytes of every kind, so that an id must travel whole.
  std::memset(id->internal, poison, sizeof id->internal);
  std::memcpy(std::end(id->internal) - sizeof index, &index, sizeof index);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  Lock lock = lock_machine();
  await_driver(lock);
  if (config->blocking != 0) {
    breach(Rule::use_non_blocking_communicators, "a blocking communicator cannot be interrupted");
  }
  std::size_t index = 0;
  std::memcpy(&index, std::end(id.internal) - sizeof index, sizeof index);
  Clique& clique = cliques.at(index);
  auto& members = clique.members;
  if (members.empty()) members.resize(ranks);
  if (members.at(rank) != nullptr) {
    breach(Rule::use_a_fresh_id, "an id was used twice");
    return ncclInvalidArgument;
  }
  const int gpu = current_gpu();
  const auto is_here = [gpu](const ncclComm* member) { return member && member->gpu == gpu; };
  if (std::any_of(members.begin(), members.end(), is_here)) {
    breach(Rule::one_rank_per_gpu, "two ranks share a GPU");
    clique.shares_a_gpu = true;
  }

  ncclComm* comm = *made = members[rank] = &communicators.emplace_back();
  comm->clique = &clique;
  comm->rank = rank;
  comm->gpu = gpu;
  comm->job = [&members] { return std::count(members.begin(), members.end(), nullptr) == 0; };
  open_communicators().insert(comm);
  ++state().counts.open_communicators;
  return in_progress();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* status) {
  Visit visit(comm);
  linger(visit.lock, &Conditions::calls_linger);
  step();
  if (comm->clique->shares_a_gpu) {
    comm->error = ncclInvalidUsage;
  } else if (state().conditions.lost_peers_are_noticed && comm->has_lost_a_peer()) {
    comm->error = ncclRemoteError;
  }
  const bool healthy = comm->error == ncclSuccess;
  if (healthy && comm->job && std::exchange(comm->job_was_polled, true) && comm->job()) {
    end_job(comm);
  }
  *status = healthy && comm->job ? in_progress() : comm->error;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Visit visit(comm);
  current_gpu();
  linger(visit.lock, &Conditions::aborts_hang);
  return release(comm, visit.lock, Rule::abort_together);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  Visit visit(comm);
  current_gpu();
  if (is_ready(comm) && !comm->matches.empty()) {
    breach(Rule::destroy_only_when_idle, "a destroy waits for operations that may never end");
  }
  return release(comm, visit.lock, Rule::destroy_only_when_idle);
}

ncclResult_t ncclAllReduce(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return call(comm, stream, {Pattern::all_reduce, input, output, count, type, reduction});
}

ncclResult_t ncclReduce(const void* input, void* output, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t comm, cudaStream_t stream) {
  return call(comm, stream, {Pattern::reduce, input, output, count, type, reduction, root});
}

ncclResult_t ncclBroadcast(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return call(comm, stream, {Pattern::broadcast, input, output, count, type, ncclSum, root});
}

ncclResult_t ncclAllGather(const void* input, void* output, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return call(comm, stream, {Pattern::all_gather, input, output, count, type});
}

ncclResult_t ncclGather(const void* input, void* output, std::size_t count, ncclDataType_t type,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return call(comm, stream, {Pattern::gather, input, output, count, type, ncclSum, root});
}

ncclResult_t ncclScatter(const void* input, void* output, std::size_t count, ncclDataType_t type,
                         int root, ncclComm_t comm, cudaStream_t stream) {
  return call(comm, stream, {Pattern::scatter, input, output, count, type, ncclSum, root});
}

ncclResult_t ncclReduceScatter(const void* input, void* output, std::size_t count,
                               ncclDataType_t type, ncclRedOp_t reduction, ncclComm_t comm,
                               cudaStream_t stream) {
  return call(comm, stream, {Pattern::reduce_scatter, input, output, count, type, reduction});
}

ncclResult_t ncclAlltoAll(const void* input, void* output, std::size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return call(comm, stream, {Pattern::all_to_all, input, output, count, type});
}

ncclResult_t ncclSend(const void* input, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return call(comm, stream, {Pattern::send, input, nullptr, count, type, ncclSum, peer});
}

ncclResult_t ncclRecv(void* output, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return call(comm, stream, {Pattern::recv, nullptr, output, count, type, ncclSum, peer});
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
