#pragma once

// The one writer and the one reader of a checkpoint's tensors.

#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>

#include <c10/util/accumulate.h>

#include "messages/state.hpp"
#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/training/state/flat.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::training {

using checkpoint::TensorMap;

/// For trained values, before they are saved. No vote follows the last update, to notice.
inline void require_finite(const std::string& key, const at::Tensor& values) {
  if (!is_finite(values)) throw std::runtime_error(quote(key) + " holds NaN or infinity");
}

/// Has `write` write and sync one rank's file.
inline CheckpointPart write_part(const os::Path& file,
                                 const std::function<checkpoint::Checksum()>& write) {
  std::filesystem::create_directories(file.parent_path());
  try {
    const checkpoint::Checksum checksum = write();
    return {file.filename(), checksum.bytes, checksum.crc32};
  } catch (const std::system_error&) {
    std::error_code ignored;
    std::filesystem::remove(file, ignored);  // at once, as it may have filled the disk
    throw;
  }
}

inline CheckpointPart write_part(const os::Path& file, const TensorMap& tensors) {
  return write_part(file, [&] { return checkpoint::write_tensors(file, tensors); });
}

/// All tensors of a checkpoint, whatever layout wrote it. They are mapped, not read, and from
/// another host only what is asked for is fetched.
class StoredState {
 public:
  explicit StoredState(worker::CheckpointFiles files) : files_(std::move(files)) {
    for (const CheckpointPart& part : checkpoint::read_manifest(files_.folder).parts) {
      const auto file = std::make_shared<checkpoint::SafetensorsFile>(files_.folder / part.file);
      for (const auto& [key, raw] : file->tensors())
        entries_.emplace(key, Entry{part.file, file, &raw});
    }
  }

  bool contains(const std::string& key) const { return entries_.contains(key); }

  InputError error(const std::string& cause) const {
    return InputError(printable(files_.folder.string()) + ": " + cause);
  }

  /// Throws unless it has such a tensor.
  const checkpoint::RawTensor& raw(const std::string& key) const {
    if (!contains(key)) throw error("has no " + quote(key));
    return *entries_.at(key).raw;
  }

  /// Throws unless it has that shape too. Given `elements`, it is those alone, and flat.
  at::Tensor find(const std::string& key, at::IntArrayRef shape,
                  std::optional<plan::Span> elements = {}) const {
    checkpoint::RawTensor wanted = raw(key);
    if (wanted.shape != shape)
      throw error(concat(quote(key), " has shape [", join(wanted.shape), "], but the model needs [",
                         join(shape), ']'));
    if (elements) {
      const std::size_t each =
          wanted.bytes.size() / std::max<std::int64_t>(1, c10::multiply_integers(shape));
      wanted.bytes = wanted.bytes.subspan(elements->begin * each, elements->size() * each);
      wanted.shape = {elements->size()};
    }
    const Entry& entry = entries_.at(key);
    if (files_.fetch && !wanted.bytes.empty()) {
      const std::uint64_t begin = entry.file->offset_of(wanted);
      files_.fetch(entry.part, begin, begin + wanted.bytes.size());
    }
    return checkpoint::tensor_in(entry.file, wanted);
  }

  /// Those that are not the model's or the replicas' exchanges', and that `is_wanted` if that is
  /// given.
  TensorMap rest(
      const std::function<bool(const std::string&, at::IntArrayRef)>& is_wanted = {}) const {
    TensorMap tensors;
    for (const auto& [key, entry] : entries_) {
      if (key.starts_with(checkpoint::model_key("")) || key.starts_with(checkpoint::outer_prefix) ||
          key.starts_with(checkpoint::residual_prefix) ||
          (is_wanted && !is_wanted(key, entry.raw->shape)))
        continue;
      tensors[key] = find(key, entry.raw->shape);
    }
    return tensors;
  }

 private:
  struct Entry {
    std::string part;
    std::shared_ptr<checkpoint::SafetensorsFile> file;
    const checkpoint::RawTensor* raw;
  };

  worker::CheckpointFiles files_;
  std::map<std::string, Entry> entries_;
};

}  // namespace troupe::training
