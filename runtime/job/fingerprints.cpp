#include "runtime/job/fingerprints.hpp"

#include <algorithm>

#include <zlib.h>

#include "runtime/os/files.hpp"

namespace troupe::job {
namespace {

/// Of a file beyond 1 GiB, only 1024 evenly spaced blocks are read, so that a start stays quick.
Fingerprint fingerprint_of(const Path& path) {
  constexpr std::size_t block_bytes = 1 << 20;
  constexpr std::size_t most_blocks = 1024;
  const os::MappedFile file(path);
  const std::span bytes = file.bytes();
  const std::size_t stride = std::max(block_bytes, bytes.size() / most_blocks);
  uLong checksum = 0;
  for (std::size_t start = 0; start < bytes.size(); start += stride) {
    checksum = ::crc32_z(checksum, reinterpret_cast<const Bytef*>(&bytes[start]),
                         std::min(block_bytes, bytes.size() - start));
  }
  return {bytes.size(), static_cast<std::uint32_t>(checksum)};
}

std::vector<Path> model_files_in(const Path& folder) {
  if (folder.empty()) return {};
  return {folder / "model.safetensors", folder / "config.json",    folder / "vocab.json",
          folder / "merges.txt",        folder / "tokenizer.json", folder / "alphabet.json"};
}

}  // namespace

Fingerprints fingerprints_of(const Job& job) {
  Fingerprints files;
  const auto add = [&](const std::string& key, const std::vector<Path>& paths) {
    for (const Path& path : paths) {
      // What a user's own source makes of a folder or another name is not ours to know.
      if (std::filesystem::is_regular_file(path)) files[key].push_back(fingerprint_of(path));
    }
  };
  add("data.train", job.data.train);
  add("data.test", job.data.test);
  add("data.tokenizer_path", model_files_in(job.data.tokenizer_path));
  add("model.init", {job.model.init});
  add("model.path", model_files_in(job.model.path));
  return files;
}

}  // namespace troupe::job
