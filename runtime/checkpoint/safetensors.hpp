#pragma once

// The safetensors format, as bytes. `tensor_file.hpp` has the same in LibTorch's terms.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/checkpoint/checksum.hpp"
#include "runtime/os/files.hpp"

namespace troupe::checkpoint {

struct RawTensor {
  std::string dtype;  ///< the format's own name, such as "F32"
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;
  bool is_mapped = false;  ///< from a file
};

using RawTensors = std::map<std::string, RawTensor>;

/// The tensors in the bytes of a file, as views. Throws `InputError`, naming `origin`.
RawTensors parse_safetensors(std::span<const std::byte> bytes, const os::Path& origin);

/// A file mapped into memory, with its header checked against its size.
class SafetensorsFile {
 public:
  /// Throws `InputError`, naming the file, the tensor if there is one, and the cause.
  explicit SafetensorsFile(const os::Path& path);

  const RawTensors& tensors() const { return tensors_; }
  /// In the file, of one of those.
  std::uint64_t offset_of(const RawTensor& tensor) const {
    return tensor.bytes.data() - file_.bytes().data();
  }

 private:
  os::MappedFile file_;
  RawTensors tensors_;
};

/// Writes a file whose tensors need not all be in memory at once.
class SafetensorsWriter {
 public:
  /// The tensors, in the order in which their bytes will come. Only types and shapes are read.
  using Contents = std::vector<std::pair<std::string, RawTensor>>;

  SafetensorsWriter(const os::Path& path, const Contents& contents);
  void write(std::span<const std::byte> bytes);
  /// Syncs it.
  Checksum finish();

 private:
  os::OutputFile file_;
  Checksum checksum_;
  std::uint64_t bytes_ = 0;  ///< that it is to have
};

/// Writes and syncs a file. Equal tensors give equal bytes.
Checksum write_safetensors(const os::Path& path, const RawTensors& tensors);

}  // namespace troupe::checkpoint
