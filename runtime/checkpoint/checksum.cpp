#include "runtime/checkpoint/checksum.hpp"

#include <system_error>

#include <zlib.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/files.hpp"

namespace troupe::checkpoint {

void Checksum::add(std::span<const std::byte> more) {
  if (more.empty()) return;  // zlib would take a null pointer as a call to start over
  bytes += more.size();
  crc32 = ::crc32_z(crc32, reinterpret_cast<const Bytef*>(more.data()), more.size());
}

// Read, not mapped: a bad block of the disk is then an error, and not a signal.
Checksum checksum_of(const std::filesystem::path& file) {
  constexpr std::size_t block_bytes = 1 << 20;
  const os::Descriptor input = os::open_input(file);
  Checksum checksum;
  try {
    for (std::string block; !(block = os::read_all(input, block_bytes)).empty();) {
      checksum.add(std::as_bytes(std::span(block)));
    }
  } catch (const std::system_error& error) {
    throw InputError(
        concat(printable(file.string()), ": cannot be read: ", error.code().message()));
  }
  return checksum;
}

}  // namespace troupe::checkpoint
