#pragma once

#include <string>
#include <vector>

#include "messages/ids.hpp"
#include "runtime/os/files.hpp"

namespace troupe::report {

struct Exported {
  os::Path model;
  Step step = 0;
  std::vector<std::string> notices;  ///< about damaged checkpoints that were passed over
};

/// Writes the model of a checkpoint into `folder`, with its run's companions. `source` is a
/// checkpoint, or a run, which stands for its newest intact one; it is only read, and may be
/// running. Throws `InputError` if there is no such checkpoint or a different file would be
/// replaced, and `std::system_error` if a file cannot be written.
Exported export_model(const os::Path& source, const os::Path& folder);

}  // namespace troupe::report
