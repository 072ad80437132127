#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/cuda/nccl/timeouts.hpp"
#include "tests/gpu/stand_in/machine.hpp"
#include "tests/gpu/support/rank.hpp"

namespace troupe::gpu_test {

/// The production device and backend on the stand-in.
struct Gpus {
  /// Runs `body` on a thread and a GPU for each rank. What it throws fails the test.
  void run(int ranks, const std::function<void(Rank&)>& body);

  stand_in::Machine machine;
  comm::nccl::Timeouts timeouts = {.diagnosis = generous, .release = generous};
};

/// With a timeout that is as short as the machine's load allows.
std::unique_ptr<comm::Group> connect_impatiently(Rank& rank);

CUstream_st* compute_of(const Rank& rank);

/// Device memory that a test can look at directly.
using Floats = std::vector<float>;
comm::Buffer buffer_of(Floats& values);
bool is_poisoned(const Floats& values);

/// Waits for the condition, and throws if it does not come.
void eventually(const std::function<bool()>& condition);

/// Checks the kind of `error`, and that its message contains `phrase`.
void check_error(const comm::Error& error, comm::Error::Kind kind, std::string_view phrase);

}  // namespace troupe::gpu_test
