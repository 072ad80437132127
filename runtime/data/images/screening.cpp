#include "messages/text.hpp"
#include "runtime/data/images/catalog.hpp"
#include "runtime/data/images/image.hpp"

namespace troupe::data::images {
namespace {

/// Opening each file of a larger set would hold up every start of every process.
constexpr std::int64_t most_screened = 100'000;
constexpr std::size_t most_named = 20;

/// Where a JPEG's pixels begin. The segments before them may hold a whole thumbnail.
std::size_t start_of_scan(std::string_view bytes) {
  const auto byte_at = [&](std::size_t place) { return static_cast<std::uint8_t>(bytes[place]); };
  for (std::size_t at = 2; at + 4 <= bytes.size() && byte_at(at) == 0xff;) {
    if (byte_at(at + 1) == 0xda) return at;
    at += 2 + 256 * byte_at(at + 2) + byte_at(at + 3);
  }
  return bytes.npos;
}

/// Some cameras append data of their own to every photo, so the end mark need not be last.
bool looks_whole(const job::Path& path) {
  const os::MappedFile file(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file.bytes().data()),
                               file.bytes().size());
  if (bytes.starts_with(png_start)) return bytes.rfind("IEND\xae\x42\x60\x82") != bytes.npos;
  const std::size_t end = bytes.starts_with(jpeg_start) ? bytes.rfind("\xff\xd9") : bytes.npos;
  return end != bytes.npos && end > start_of_scan(bytes);
}

}  // namespace

void screen(const Catalog& catalog) {
  if (catalog.size() > most_screened) return;
  std::vector<std::string> faults;
  for (std::int64_t index = 0; index < catalog.size(); ++index) {
    try {
      const job::Path path = catalog.path(index);
      if (!looks_whole(path)) read_image(path);
    } catch (const InputError& error) {
      faults.emplace_back(error.what());
      if (faults.size() == most_named) break;
    }
  }
  if (!faults.empty()) throw InputError(join(faults, "\n"));
}

}  // namespace troupe::data::images
