#pragma once

// The one writer and the one reader of a checkpoint's tensors.

#include <filesystem>
#include <stdexcept>

#include "messages/state.hpp"
#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {

using checkpoint::TensorMap;

/// For trained values, before they are saved. No vote follows the last update, to notice.
inline void require_finite(const std::string& key, const at::Tensor& values) {
  if (!is_finite(values)) throw std::runtime_error(quote(key) + " holds NaN or infinity");
}

/// Writes and syncs one rank's file.
inline CheckpointPart write_part(const os::Path& file, const TensorMap& tensors) {
  std::filesystem::create_directories(file.parent_path());
  try {
    const checkpoint::Checksum checksum = checkpoint::write_tensors(file, tensors);
    return {file.filename(), checksum.bytes, checksum.crc32};
  } catch (const std::system_error&) {
    std::error_code ignored;
    std::filesystem::remove(file, ignored);  // at once, as it may have filled the disk
    throw;
  }
}

/// All tensors of a checkpoint, whatever layout wrote it. They are mapped, not read.
class StoredState {
 public:
  explicit StoredState(os::Path folder) : folder_(std::move(folder)) {
    for (const CheckpointPart& part : checkpoint::read_manifest(folder_).parts) {
      tensors_.merge(checkpoint::read_tensors(folder_ / part.file));
    }
  }

  const TensorMap& tensors() const { return tensors_; }
  bool contains(const std::string& key) const { return tensors_.contains(key); }
  InputError error(const std::string& cause) const {
    return InputError(printable(folder_.string()) + ": " + cause);
  }

  /// Throws unless it has such a tensor.
  const at::Tensor& find(const std::string& key, at::IntArrayRef shape) const {
    const auto found = tensors_.find(key);
    if (found == tensors_.end()) throw error("has no " + quote(key));
    if (found->second.sizes() == shape) return found->second;
    throw error(concat(quote(key), " has shape [", join(found->second.sizes()),
                       "], but the model needs [", join(shape), ']'));
  }

 private:
  os::Path folder_;
  TensorMap tensors_;
};

}  // namespace troupe::training
