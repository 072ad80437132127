#pragma once

#include <filesystem>
#include <functional>
#include <stop_token>

#include "messages/state.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::cluster {

/// How a worker reaches the run's folder. This one finds it where the scheduler has it.
class CheckpointTransfer {
 public:
  using Path = std::filesystem::path;

  virtual ~CheckpointTransfer() = default;

  /// Returns once the file that `write` puts in the folder that it is given is synced in `folder`.
  virtual CheckpointPart deliver(const Path& folder,
                                 const std::function<CheckpointPart(const Path&)>& write,
                                 const std::stop_token& /*stop*/) {
    return write(folder);
  }

  /// Calls `read` with that checkpoint's files.
  virtual void fetch(const Path& checkpoint,
                     const std::function<void(const worker::CheckpointFiles&)>& read,
                     const std::stop_token& /*stop*/) {
    read({checkpoint});
  }
};

}  // namespace troupe::cluster
