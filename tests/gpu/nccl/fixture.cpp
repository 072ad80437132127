#include "tests/gpu/nccl/fixture.hpp"

#include <algorithm>
#include <span>
#include <thread>

#include <doctest/doctest.h>

#include "runtime/comm/memory_rendezvous.hpp"
#include "runtime/cuda/cuda_device.hpp"

namespace troupe::gpu_test {

void Gpus::run(int ranks, const std::function<void(Rank&)>& body) {
  const auto rendezvous = std::make_shared<comm::MemoryRendezvous>();
  const auto allocate = [](std::size_t bytes) {
    return comm::suite::host_memory().allocate(bytes);
  };
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int index = 0; index < ranks; ++index) {
    threads.emplace_back([&, index] {
      try {
        device::CudaDevice gpu(index, timeouts);
        Rank rank(index, ranks, rendezvous, gpu, allocate);
        body(rank);
      } catch (const std::exception& error) {
        FAIL_CHECK("rank " << index << " threw: " << std::string(error.what()));
      }
    });
  }
}

// Connecting shares the timeout, so a short one is tried again, longer, on a busy machine.
std::unique_ptr<comm::Group> connect_impatiently(Rank& rank) {
  for (std::chrono::milliseconds timeout(200);; timeout *= 2) {
    auto options = rank.options();
    options.timeout = timeout;
    std::unique_ptr<comm::Group> group;
    try {
      group = rank.connect(options);
    } catch (const comm::Error&) {
      if (timeout > generous) throw;
    }
    if (rank.all_agree(group != nullptr)) return group;
  }
}

CUstream_st* compute_of(const Rank& rank) {
  return dynamic_cast<device::CudaDevice&>(rank.device()).compute_stream().handle();
}

comm::Buffer buffer_of(Floats& values) {
  return {values.data(), values.size(), comm::DataType::float32};
}

bool is_poisoned(const Floats& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return std::all_of(bytes.begin(), bytes.end(),
                     [](std::byte byte) { return byte == std::byte{stand_in::poison}; });
}

void eventually(const std::function<bool()>& condition) {
  const auto limit = comm::Clock::now() + generous;
  while (!condition()) {
    if (comm::Clock::now() > limit) throw std::runtime_error("a condition never came true");
    std::this_thread::yield();
  }
}

void check_error(const comm::Error& error, comm::Error::Kind kind, std::string_view phrase) {
  const std::string message = error.what();
  CHECK_MESSAGE(error.kind() == kind, message);
  CHECK_MESSAGE(message.find(phrase) != std::string::npos, message);
}

}  // namespace troupe::gpu_test
