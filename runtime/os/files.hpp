#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "runtime/os/descriptor.hpp"

namespace troupe::os {

using Path = std::filesystem::path;

/// Throws `std::system_error` for `errno`, as "`what`: the system's reason".
[[noreturn]] void throw_system_error(const std::string& what);

/// Throws `InputError`, naming the file and the reason, if it cannot be read.
Descriptor open_input(const Path& path);

/// Reads to the end, or until it has more than `limit_bytes`. Throws `std::system_error`.
std::string read_all(const Descriptor& file, std::size_t limit_bytes = std::string::npos);

/// The whole of a user's file or pipe. Throws `InputError` if it holds more than `limit_bytes`.
std::string read_input(const Path& path, std::size_t limit_bytes);

/// A user's file, mapped read-only. Throws `InputError`.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return {static_cast<std::byte*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  std::size_t size_ = 0;
};

// For bytes of a `MappedFile`.
/// Their pages count no longer as this process's memory, until they are read again.
void drop_mapped_pages(std::span<const std::byte> bytes);
/// They may be written from now on, which leaves the file as it is.
void allow_private_writes(std::span<const std::byte> bytes);

/// A file being written, unbuffered. Errors are `std::system_error`s that name it.
class OutputFile {
 public:
  enum class Mode { truncate, append };

  OutputFile(Path path, Mode mode);

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Writes all of it or, if it throws, none.
  void append_whole(std::string_view text);
  /// Returns once what was written is on the disk.
  void sync();
  int descriptor() const { return descriptor_.number(); }

 private:
  Path path_;
  Descriptor descriptor_;
};

/// Makes the names in a folder durable, on a file system that can.
void sync_folder(const Path& folder);

/// Renames a synced file or folder into place, and makes the new name durable.
void publish(const Path& from, const Path& to);

/// Readers see the old contents or the new, never a part.
void replace_file(const Path& path, std::string_view contents);

}  // namespace troupe::os
