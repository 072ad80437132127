#include "runtime/data/records/spill_buffer.hpp"

#include <cerrno>
#include <cstdlib>

#include <fcntl.h>
#include <unistd.h>

#include "runtime/os/files.hpp"

namespace troupe::data::records {

SpillBuffer::Receipt SpillBuffer::put(std::string_view bytes) {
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

std::string SpillBuffer::get(Receipt receipt) const {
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

}  // namespace troupe::data::records
