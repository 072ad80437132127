#include "runtime/data/images/screening.hpp"

#include "messages/text.hpp"
#include "runtime/data/images/image.hpp"

namespace troupe::data::images {
namespace {

/// Opening each file of a larger set would hold up every start of every process.
constexpr std::int64_t most_screened = 100'000;
/// Some cameras append data of their own to every photo.
constexpr int most_false_alarms = 16;
constexpr std::size_t most_named = 20;

bool looks_whole(const job::Path& path) {
  const os::MappedFile file(path);
  const std::string_view bytes(reinterpret_cast<const char*>(file.bytes().data()),
                               file.bytes().size());
  return (bytes.starts_with(jpeg_start) && bytes.ends_with("\xff\xd9")) ||
         (bytes.starts_with(png_start) && bytes.ends_with("IEND\xae\x42\x60\x82"));
}

}  // namespace

void screen(const Catalog& catalog) {
  if (catalog.size() > most_screened) return;
  std::vector<std::string> faults;
  int false_alarms = 0;
  for (std::int64_t index = 0; index < catalog.size(); ++index) {
    try {
      const job::Path path = catalog.path(index);
      if (looks_whole(path)) continue;
      read_image(path);
      if (++false_alarms == most_false_alarms) break;
    } catch (const InputError& error) {
      faults.emplace_back(error.what());
      if (faults.size() == most_named) break;
    }
  }
  if (!faults.empty()) throw InputError(join(faults, "\n"));
}

}  // namespace troupe::data::images
