#pragma once

#include <string>
#include <vector>

#include "messages/plan.hpp"

namespace troupe::device {

struct DriverReport {
  std::vector<Gpu> gpus;
  std::string problem;  ///< why there are none
};

/// Whether NVIDIA's driver is installed. It is not started.
bool has_driver();

/// Asks that driver, if there is one, and loads nothing else of CUDA.
DriverReport probe_driver();

}  // namespace troupe::device
