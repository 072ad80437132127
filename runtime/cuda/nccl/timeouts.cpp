#include "runtime/cuda/nccl/timeouts.hpp"

#include <cstdio>
#include <cstdlib>

#include "messages/errors.hpp"

namespace troupe::comm::nccl {

void exit_with_kernels_running() {
  std::fputs("error: NCCL's kernels still run after an abort, so this process must end\n", stderr);
  std::_Exit(static_cast<int>(ExitStatus::failed));
}

}  // namespace troupe::comm::nccl
