#include "runtime/checkpoint/manifest.hpp"

#include <iomanip>

#include <nlohmann/json.hpp>

#include "messages/text.hpp"
#include "messages/version.hpp"

namespace troupe::checkpoint {
namespace {

using Json = nlohmann::json;

constexpr int manifest_format = 1;
constexpr std::size_t longest_manifest = 64 << 20;
constexpr const char* seal_key = "crc32";

/// Of all else in it, so that the manifest vouches for itself too.
std::uint32_t seal_of(Json document) {
  document.erase(seal_key);
  const std::string text = document.dump();
  Checksum checksum;
  checksum.add(std::as_bytes(std::span(text)));
  return checksum.crc32;
}

Damage damage_in(const os::Path& file, const std::string& cause) {
  return Damage{concat(printable(file.string()), ": ", cause)};
}

/// Any other reason that a file cannot be read may pass, and says nothing of the checkpoint.
void require_file(const os::Path& file) {
  std::error_code other;
  if (std::filesystem::status(file, other).type() == std::filesystem::file_type::not_found) {
    throw damage_in(file, "it is missing");
  }
}

}  // namespace

std::string part_name(int rank) {
  return concat("part-", std::setfill('0'), std::setw(5), rank, ".safetensors");
}

void write_manifest(const os::Path& folder, const Manifest& manifest) {
  Json parts = Json::array();
  for (const CheckpointPart& part : manifest.parts) {
    parts.push_back({{"file", part.file}, {"bytes", part.bytes}, {"crc32", part.crc32}});
  }
  Json document = {
      {"format", manifest_format},
      {"version", version()},
      {"step", manifest.step},
      {"cursor", {{"epoch", manifest.cursor.epoch}, {"offset", manifest.cursor.offset}}},
      {"schedule", {{"last_step", manifest.last_step}, {"lr", manifest.learning_rate}}},
      {"time", manifest.time},
      {"job", manifest.job},
      {"parts", parts}};
  document[seal_key] = seal_of(document);
  os::replace_file(folder / manifest_name, document.dump(2) + '\n');
}

Manifest read_manifest(const os::Path& folder) {
  const os::Path file = folder / manifest_name;
  require_file(file);
  const std::string text = os::read_input(file, longest_manifest);
  try {
    const Json document = Json::parse(text);
    if (document.at(seal_key) != seal_of(document)) throw damage_in(file, "its checksum is wrong");
    if (document.at("format") != manifest_format) {
      throw InputError(concat(printable(file.string()), ": was written by a later release"));
    }
    const Json& cursor = document.at("cursor");
    const Json& schedule = document.at("schedule");
    Manifest manifest{document.at("step"),      {cursor.at("epoch"), cursor.at("offset")},
                      schedule.at("last_step"), schedule.at("lr"),
                      document.at("time"),      document.at("job")};
    for (const Json& part : document.at("parts")) {
      const std::string name = part.at("file");
      if (os::Path(name).filename() != name) throw damage_in(file, "it lists " + quote(name));
      manifest.parts.push_back({name, part.at("bytes"), part.at("crc32")});
    }
    return manifest;
  } catch (const Json::exception&) {
    throw damage_in(file, "it is not a whole manifest");
  }
}

Manifest verify(const os::Path& folder) {
  Manifest manifest = read_manifest(folder);
  for (const CheckpointPart& part : manifest.parts) {
    const os::Path file = folder / part.file;
    require_file(file);
    const Checksum found = checksum_of(file);
    if (found.bytes != part.bytes) {
      throw damage_in(file, concat("it has ", found.bytes, " bytes, not ", part.bytes));
    }
    if (found.crc32 != part.crc32) throw damage_in(file, "its checksum is wrong");
  }
  return manifest;
}

StoredModel::StoredModel(const os::Path& folder) {
  const std::string prefix = model_key("");
  for (const CheckpointPart& part : read_manifest(folder).parts) {
    for (const auto& [key, tensor] : parts_.emplace_back(folder / part.file).tensors()) {
      if (key.starts_with(prefix)) tensors_.emplace(key.substr(prefix.size()), tensor);
    }
  }
}

}  // namespace troupe::checkpoint
