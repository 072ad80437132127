#pragma once

// One checkpoint: a folder of safetensors files, and the manifest that vouches for them.
// docs/checkpoints.md describes the format.

#include <deque>
#include <string>
#include <vector>

#include "messages/errors.hpp"
#include "messages/plan.hpp"
#include "messages/state.hpp"
#include "runtime/checkpoint/safetensors.hpp"

namespace troupe::checkpoint {

/// A checkpoint is not as it was written. The message names the file and the cause.
class Damage : public InputError {
 public:
  using InputError::InputError;
};

struct Manifest {
  Step step = 0;
  Cursor cursor;  ///< of the next step
  Step last_step = 0;
  double learning_rate = 0;  ///< of `step`
  double time = 0;
  std::string job;  ///< as TOML
  std::vector<CheckpointPart> parts;
};

inline constexpr const char* manifest_name = "manifest.json";

/// A script's frozen parameters. All checkpoints of a run share the file, which comes last in each.
inline constexpr const char* frozen_part = "frozen.safetensors";
std::string part_name(int rank);
inline std::string model_key(const std::string& variable) { return "model/" + variable; }
inline constexpr const char* outer_prefix = "outer/";
inline constexpr const char* residual_prefix = "residual/";
inline std::string optimizer_key(const std::string& slot, const std::string& parameter) {
  return "optimizer/" + slot + '/' + parameter;
}

void write_manifest(const os::Path& folder, const Manifest& manifest);
/// Throws `Damage`, or another `InputError` if it cannot be read or is of a later format.
Manifest read_manifest(const os::Path& folder);
/// The same, and it reads every part through.
Manifest verify(const os::Path& folder);

/// The model in a checkpoint. Its files are mapped, so it need not fit in memory.
class StoredModel {
 public:
  explicit StoredModel(const os::Path& folder);

  /// By the names of its variables.
  const RawTensors& tensors() const { return tensors_; }

 private:
  std::deque<SafetensorsFile> parts_;
  RawTensors tensors_;
};

}  // namespace troupe::checkpoint
