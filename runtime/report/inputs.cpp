#include "runtime/report/inputs.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>
#include <zlib.h>

#include "messages/text.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/os/files.hpp"

namespace troupe::report {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inputs::Fingerprint, bytes, crc32)

namespace {

using Json = nlohmann::json;

constexpr int inputs_format = 1;

/// Of a file beyond 1 GiB, only 1024 evenly spaced blocks are read, so that a start stays quick.
Inputs::Fingerprint fingerprint_of(const job::Path& path) {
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

std::vector<job::Path> model_files_in(const job::Path& folder) {
  if (folder.empty()) return {};
  return {folder / "model.safetensors", folder / "config.json",    folder / "vocab.json",
          folder / "merges.txt",        folder / "tokenizer.json", folder / "alphabet.json"};
}

}  // namespace

Inputs Inputs::of(const job::Job& job) {
  Inputs inputs{job};
  const auto add = [&](const std::string& key, const std::vector<job::Path>& paths) {
    for (const job::Path& path : paths) {
      // What a user's own source makes of a folder or another name is not ours to know.
      if (std::filesystem::is_regular_file(path)) inputs.files[key].push_back(fingerprint_of(path));
    }
  };
  add("data.train", job.data.train);
  add("data.test", job.data.test);
  add("data.tokenizer_path", model_files_in(job.data.tokenizer_path));
  add("model.init", {job.model.init});
  add("model.path", model_files_in(job.model.path));
  return inputs;
}

Inputs Inputs::read(const job::Path& file) {
  const auto error = [&](std::string_view cause) {
    return InputError(concat(printable(file.string()), ": ", cause));
  };
  try {
    const Json document = Json::parse(os::read_all(os::open_input(file)));
    if (document.at("format") != inputs_format) throw error("was written by a later release");
    return {job::parse(document.at("job").get<std::string>(), file).job, document.at("files")};
  } catch (const Json::exception&) {
    throw error("is damaged, so it is not known which job this run is of");
  }
}

std::string Inputs::to_json() const {
  return Json{{"format", inputs_format}, {"job", job::to_toml(job)}, {"files", files}}.dump(2) +
         '\n';
}

std::vector<std::string> Inputs::identity_differences(const Inputs& later) const {
  std::vector<std::string> lines = job::differences(job, later.job, job::KeyClass::identity);
  auto before = files;
  auto after = later.files;
  for (const auto& entry : before) after.try_emplace(entry.first);
  for (const auto& [key, fingerprints] : after) {
    if (before[key] != fingerprints) lines.push_back(key + ": the files have other contents");
  }
  return lines;
}

}  // namespace troupe::report
