#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/checkpoint/manifest.hpp"

namespace troupe::checkpoint {

/// A run's `checkpoints/`: a folder for each, and the links `latest` and `best`. Every change to it
/// is one rename, so a reader or a crash finds whole checkpoints only.
class Store {
 public:
  explicit Store(os::Path folder) : folder_(std::move(folder)) {}

  os::Path path_of(Step step) const;
  /// In order.
  std::vector<Step> steps() const;
  /// 0 if there is none.
  Step best_step() const;

  /// Each damaged one that comes before it is passed to `on_damage`, with the reason.
  std::optional<Step> newest_intact(
      const std::function<void(Step, const std::string&)>& on_damage) const;

  // Only the holder of the run's lock may call these.

  /// Takes a whole checkpoint in, unless one of that step is there already and intact.
  void add(const os::Path& whole, Step step);
  /// Takes another run's checkpoint in as that of step 0, sharing its files if it can.
  void add_as_initial(const os::Path& other, const os::Path& scratch);
  /// Gives a checkpoint that is yet to be added the `frozen_part` of an earlier one. Throws
  /// `std::system_error` if none is left.
  CheckpointPart share_frozen_part(const os::Path& folder) const;
  void mark_best(Step step);
  /// Removes all but the newest `keep`, the best, and that of step 0.
  void prune(std::int64_t keep, const os::Path& scratch);
  /// Renames one so that it counts no longer, and returns where it is.
  os::Path set_aside(Step step);

 private:
  void link(const std::string& name, std::optional<Step> step);

  os::Path folder_;
};

/// The checkpoint that a user means by a path: that itself, or a run's newest intact one. Damage is
/// added to `notices`. Throws `InputError` if there is none.
os::Path find_checkpoint(const os::Path& path, std::vector<std::string>& notices);

}  // namespace troupe::checkpoint
