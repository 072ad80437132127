#pragma once

#include <memory>

#include "runtime/comm/backend.hpp"

namespace troupe::comm {

enum class CpuTransport {
  automatic,  ///< shared memory inside a host and TCP between hosts; all TCP, with a notice, if
              ///< some rank cannot share memory
  shm,        ///< shared memory or an error
  gloo,       ///< TCP, under the name that PyTorch's users know
};

std::unique_ptr<Backend> make_cpu_backend(CpuTransport transport);

}  // namespace troupe::comm
