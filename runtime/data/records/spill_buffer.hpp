#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include <fcntl.h>
#include <unistd.h>

#include "runtime/os/descriptor.hpp"
#include "runtime/os/files.hpp"

namespace troupe::data::records {

/// Keeps bytes that are seldom needed: the first in memory, and the rest in a nameless file under
/// TMPDIR. Errors are `std::system_error`s.
class SpillBuffer {
 public:
  struct Receipt {
    std::uint64_t offset = 0;
    std::size_t size = 0;
  };

  explicit SpillBuffer(std::size_t memory_bytes) : memory_bytes_(memory_bytes) {}

  Receipt put(std::string_view bytes) {
    const Receipt receipt{size_, bytes.size()};
    size_ += bytes.size();
    if (size_ <= memory_bytes_) {
      memory_ += bytes;
      return receipt;
    }
    if (file_.number() < 0) {
      std::string name = std::filesystem::temp_directory_path() / "troupe-index-XXXXXX";
      file_ = os::Descriptor(::mkostemp(name.data(), O_CLOEXEC));
      if (file_.number() < 0) os::throw_system_error("cannot write " + name);
      ::unlink(name.c_str());
    }
    errno = ENOSPC;  // the reason for a short write
    if (::pwrite(file_.number(), bytes.data(), bytes.size(), static_cast<off_t>(receipt.offset)) !=
        std::ssize(bytes)) {
      os::throw_system_error("cannot write the index of the gzipped data under TMPDIR");
    }
    return receipt;
  }

  /// Several threads may call it at once.
  std::string get(Receipt receipt) const {
    if (receipt.offset + receipt.size <= memory_bytes_) {
      return memory_.substr(receipt.offset, receipt.size);
    }
    std::string bytes(receipt.size, '\0');
    if (::pread(file_.number(), bytes.data(), bytes.size(), static_cast<off_t>(receipt.offset)) !=
        std::ssize(bytes)) {
      os::throw_system_error("cannot read the index of the gzipped data under TMPDIR");
    }
    return bytes;
  }

 private:
  std::size_t memory_bytes_;
  std::string memory_;
  os::Descriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace troupe::data::records
