// The CUDA runtime's calls. One that is missing here is a link error, not a silent success.

#include <cstring>
#include <new>

#include <cuda_runtime_api.h>

#include "tests/gpu/stand_in/state.hpp"

using namespace troupe::stand_in;

struct CUevent_st {
  std::shared_ptr<bool> reached = std::make_shared<bool>(true);  ///< one for each recording
  std::shared_ptr<std::chrono::milliseconds> time;  ///< of the latest; null unless it is timed
};

namespace {

constexpr int highest_priority = -5;
constexpr std::align_val_t alignment{256};

bool is_pinned(const void* address, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  auto block = state().pinned.upper_bound(first);
  if (block == state().pinned.begin()) return false;
  --block;
  return first + bytes <= block->first + block->second;
}

Lock enter_driver() {
  Lock lock = lock_machine();
  await_driver(lock);
  return lock;
}

cudaError_t enqueue(cudaStream_t stream, CUstream_st::Task task) {
  if (stream->gpu != current_gpu()) breach(Rule::select_a_gpu_first, "another GPU's stream");
  if (stream->destroyed) breach(Rule::no_use_after_release, "a destroyed stream");
  if (stream->awaits_launch) {
    breach(Rule::poll_while_in_progress, "work was queued ahead of a kernel not yet launched");
  }
  stream->tasks.push_back(std::move(task));
  return cudaSuccess;
}

cudaError_t answer_query(const std::function<bool()>& is_ready) {
  const Lock lock = enter_driver();
  if (state().conditions.gpus_have_faulted) return cudaErrorIllegalAddress;
  step();
  return is_ready() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t refuse_to_block(const char* call) {
  const Lock lock = enter_driver();
  breach(Rule::never_block_on_a_stream, std::string(call) + " may never return");
  return cudaErrorNotPermitted;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): ours are in our own style

cudaError_t cudaSetDevice(int gpu) {
  set_current_gpu(gpu);
  enter_driver();
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorIllegalAddress ? "an illegal memory access was encountered" : "error";
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = highest_priority;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  const Lock lock = enter_driver();
  if (flags != cudaStreamNonBlocking) {
    breach(Rule::use_non_blocking_streams, "a stream that waits for the default stream");
  }
  ++state().counts.open_streams;
  *stream = &state().streams.emplace_back(CUstream_st{current_gpu(), priority < 0});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const Lock lock = enter_driver();
  if (stream->awaits_launch) breach(Rule::no_use_after_release, "a stream that NCCL still needs");
  --state().counts.open_streams;
  stream->destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return answer_query([stream] { return stream->tasks.empty(); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const Lock lock = enter_driver();
  return enqueue(stream, [reached = event->reached] { return *reached; });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  const Lock lock = enter_driver();
  current_gpu();
  ++state().counts.events_created;
  *event = new CUevent_st;
  if ((flags & cudaEventDisableTiming) == 0) {
    (*event)->time = std::make_shared<std::chrono::milliseconds>();
  }
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const Lock lock = enter_driver();
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Lock lock = enter_driver();
  event->reached = std::make_shared<bool>(false);
  return enqueue(stream, [reached = event->reached, time = event->time] {
    if (time) *time = state().time;
    return *reached = true;
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Lock lock = enter_driver();
  if (!start->time || !end->time) return cudaErrorInvalidResourceHandle;
  if (!*start->reached || !*end->reached) return cudaErrorNotReady;
  *milliseconds = static_cast<float>((*end->time - *start->time).count());
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return answer_query([event] { return *event->reached; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t /*stream*/) { return refuse_to_block(__func__); }
cudaError_t cudaEventSynchronize(cudaEvent_t /*event*/) { return refuse_to_block(__func__); }
cudaError_t cudaDeviceSynchronize() { return refuse_to_block(__func__); }

cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned /*flags*/) {
  const Lock lock = enter_driver();
  *memory = std::memset(::operator new(bytes, alignment), poison, bytes);
  state().pinned[static_cast<std::byte*>(*memory)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  Lock lock = enter_driver();
  state().locked_gpus.insert(current_gpu());
  ++state().counts.freeing_threads;
  if (!wait_for_gpu(lock, current_gpu())) {
    breach(Rule::never_block_on_a_stream, "memory was freed behind a kernel that does not end");
  }
  --state().counts.freeing_threads;
  state().locked_gpus.erase(current_gpu());
  state().pinned.erase(static_cast<std::byte*>(memory));
  ::operator delete(memory, alignment);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const Lock lock = enter_driver();
  if (!is_pinned(kind == cudaMemcpyHostToDevice ? from : to, bytes)) {
    breach(Rule::copy_from_pinned_memory, "a copy with pageable memory blocks the host");
  }
  return enqueue(stream, [to, from, bytes] {
    std::memcpy(to, from, bytes);
    return true;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
