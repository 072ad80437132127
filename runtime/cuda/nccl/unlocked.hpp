#pragma once

#include <mutex>

namespace troupe::comm::nccl {

using Lock = std::unique_lock<std::mutex>;

/// Lets go of `lock` for the length of a call that may block, as any call into CUDA may.
template <class Call>
auto unlocked(Lock& lock, const Call& call) {
  struct Relock {
    Lock& lock;
    ~Relock() { lock.lock(); }
  };
  lock.unlock();
  const Relock relock{lock};
  return call();
}

}  // namespace troupe::comm::nccl
