#pragma once

#include <string>

namespace troupe::device {

struct DriverReport {
  int gpus = 0;
  std::string problem;  ///< why there are none
};

/// Asks NVIDIA's driver, if there is one, and loads nothing else of CUDA.
DriverReport probe_driver();

}  // namespace troupe::device
