#include "runtime/cuda/api/runtime.hpp"

#include <algorithm>
#include <stdexcept>

#include <cuda_runtime_api.h>

#include "messages/text.hpp"

namespace troupe::cuda {
namespace {

void check(cudaError_t result, std::string_view action) {
  if (result == cudaSuccess) return;
  // Clear it, or LibTorch blames it on its own next launch.
  cudaGetLastError();
  throw std::runtime_error(concat("CUDA failed to ", action, ": ", cudaGetErrorString(result)));
}

cudaEvent_t create_event(Event::Timing timing) {
  cudaEvent_t event = nullptr;
  const unsigned flags = timing == Event::Timing::on ? cudaEventDefault : cudaEventDisableTiming;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return event;
}

cudaStream_t create_stream(Stream::Priority priority) {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "list stream priorities");
  cudaStream_t stream = nullptr;
  // Non-blocking, or work on the default stream would wait for every collective in flight.
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     priority == Stream::Priority::high ? highest : lowest),
        "create a stream");
  return stream;
}

}  // namespace

int select_gpu(int gpu) {
  check(cudaSetDevice(gpu), concat("open GPU ", gpu));
  return gpu;
}

Event::Event(Timing timing)
    : handle_(create_event(timing), [](cudaEvent_t event) { cudaEventDestroy(event); }) {}

bool Event::is_complete() const {
  const cudaError_t result = cudaEventQuery(handle_.get());
  if (result == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  check(result, "run the work queued on this GPU");
  return true;
}

std::chrono::duration<double> Event::since(const Event& earlier) const {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, earlier.handle_.get(), handle_.get()), "time its work");
  return std::chrono::duration<double, std::milli>(milliseconds);
}

Stream::Stream(Priority priority)
    : handle_(create_stream(priority), [](cudaStream_t stream) { cudaStreamDestroy(stream); }) {}

void Stream::record(Event& event) {
  check(cudaEventRecord(event.handle_.get(), handle()), "record an event");
}

void Stream::wait_for(const Event& event) {
  check(cudaStreamWaitEvent(handle(), event.handle_.get(), 0), "order two streams");
}

void Stream::upload(void* to_device, const void* from_pinned, std::size_t bytes) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to_device, from_pinned, bytes, cudaMemcpyHostToDevice, handle()),
        "copy to the GPU");
}

void Stream::download(void* to_pinned, const void* from_device, std::size_t bytes) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to_pinned, from_device, bytes, cudaMemcpyDeviceToHost, handle()),
        "copy from the GPU");
}

bool Stream::has_stopped() const {
  const bool stopped = cudaStreamQuery(handle()) != cudaErrorNotReady;
  cudaGetLastError();
  return stopped;
}

std::shared_ptr<std::byte> allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, std::max<std::size_t>(bytes, 1), cudaHostAllocMapped),
        concat("pin ", bytes, " bytes of host memory"));
  return {static_cast<std::byte*>(memory), cudaFreeHost};
}

}  // namespace troupe::cuda
