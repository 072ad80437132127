#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "runtime/os/files.hpp"

namespace troupe::data::records {

/// A file, or text that stands in for one.
struct Input {
  static Input of_file(const os::Path& path);
  /// The text must outlive whatever reads it.
  static Input of_text(std::string_view text) { return {"text", {}, text}; }

  std::uint64_t size() const;

  std::string name;  ///< for messages
  os::Path path;
  std::string_view text;
};

/// A place from which a gzip file can be unpacked without what lies before. The default is its
/// start.
struct Restart {
  std::uint64_t packed = 0;
  std::uint64_t unpacked = 0;
  int bits = 0;        ///< of the byte before `packed` that are still unread
  std::string window;  ///< the last 32 KiB that were unpacked
};

/// The bytes of an input, unpacked if it is gzipped. Errors are `InputError`s.
class Bytes {
 public:
  static std::unique_ptr<Bytes> open(const Input& input);

  virtual ~Bytes() = default;

  /// Fills `room`, or as much of it as the input has left.
  virtual std::size_t read(std::span<char> room) = 0;
  /// The last restart at or before `offset`. Earlier offsets may not be asked for after this.
  virtual const Restart& restart_for(std::uint64_t offset) = 0;
  virtual void seek(std::uint64_t offset, const Restart& restart) = 0;
  /// How much of the input, as it is stored, has been read.
  virtual std::uint64_t progress() const = 0;
};

}  // namespace troupe::data::records
