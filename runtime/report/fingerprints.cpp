#include "runtime/report/fingerprints.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>
#include <zlib.h>

#include "runtime/os/files.hpp"

namespace troupe::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr int inputs_format = 1;

/// Of a file beyond 1 GiB, only 1024 evenly spaced blocks are read, so that a start stays quick.
Json fingerprint_of(const job::Path& path) {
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
  return {{"bytes", bytes.size()}, {"crc32", checksum}};
}

Json fingerprints_of(const std::vector<job::Path>& paths) {
  Json list = Json::array();
  for (const job::Path& path : paths) {
    // What a user's own source makes of a folder or another name is not ours to know.
    if (std::filesystem::is_regular_file(path)) list.push_back(fingerprint_of(path));
  }
  return list;
}

std::vector<job::Path> model_files_in(const job::Path& folder) {
  if (folder.empty()) return {};
  return {folder / "model.safetensors", folder / "config.json", folder / "vocab.json",
          folder / "merges.txt", folder / "tokenizer.json"};
}

}  // namespace

std::string fingerprint_inputs(const job::Job& job) {
  const Json document = {
      {"format", inputs_format},
      {"data.train", fingerprints_of(job.data.train)},
      {"data.test", fingerprints_of(job.data.test)},
      {"model.init", fingerprints_of({job.model.init})},
      {"model.path", fingerprints_of(model_files_in(job.model.path))},
      {"data.tokenizer_path", fingerprints_of(model_files_in(job.data.tokenizer_path))}};
  return document.dump(2) + '\n';
}

std::vector<std::string> changed_inputs(const std::string& before, const std::string& after) {
  const Json stored = Json::parse(before, nullptr, false);
  if (!stored.is_object()) return {"inputs.json is damaged, so its data is unknown"};
  const Json current = Json::parse(after);
  std::vector<std::string> lines;
  for (const auto& entry : current.items()) {
    if (entry.value().is_array() && stored.value(entry.key(), Json::array()) != entry.value()) {
      lines.push_back(entry.key() + ": the files have other contents");
    }
  }
  return lines;
}

}  // namespace troupe::report
