#pragma once

#include <memory>

#include "runtime/comm/backend.hpp"

namespace troupe::comm {

enum class CpuTransport {
  automatic,  ///< shared memory inside a host and Gloo between hosts; all Gloo, with a notice, if
              ///< some rank cannot share memory
  shm,        ///< shared memory or an error
  gloo,
};

std::unique_ptr<Backend> make_cpu_backend(CpuTransport transport);

}  // namespace troupe::comm
