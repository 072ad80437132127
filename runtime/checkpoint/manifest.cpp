#include "runtime/checkpoint/manifest.hpp"

#include <climits>
#include <iomanip>
#include <optional>
#include <set>

#include "messages/text.hpp"
#include "messages/version.hpp"
#include "runtime/checkpoint/strict_json.hpp"

namespace troupe::checkpoint {
namespace {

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

bool can_name_a_part(const std::string& name) {
  return os::Path(name).filename() == name && name == printable(name) && !name.empty() &&
         name.size() <= NAME_MAX && !name.starts_with('.') && name != manifest_name;
}

/// A later format may be sealed in another way. But a seal that fits ours shows a damaged number.
bool is_of_a_later_format(Json document) {
  if (count_in<int>(document.at("format")) <= manifest_format) return false;
  document["format"] = manifest_format;
  return document.value(seal_key, Json()) != seal_of(document);
}

/// None if it is of a later format.
std::optional<Manifest> parse_manifest(std::string_view text) {
  const Json document = parse_within_limits(text);
  if (is_of_a_later_format(document)) return std::nullopt;
  if (document.at(seal_key) != seal_of(document)) throw InputError("its checksum is wrong");
  const Json& cursor = document.at("cursor");
  const Json& schedule = document.at("schedule");
  Manifest manifest{
      count_in<Step>(document.at("step")),
      {count_in<std::int64_t>(cursor.at("epoch")), count_in<std::int64_t>(cursor.at("offset"))},
      count_in<Step>(schedule.at("last_step")),
      schedule.at("lr"),
      document.at("time"),
      document.at("job")};
  std::set<std::string> names;
  for (const Json& part : document.at("parts").get_ref<const Json::array_t&>()) {
    const std::string name = part.at("file");
    if (!can_name_a_part(name)) throw InputError("it lists " + quote(name));
    if (!names.insert(name).second) throw InputError("it lists " + quote(name) + " twice");
    manifest.parts.push_back({name, count_in<std::uint64_t>(part.at("bytes")),
                              count_in<std::uint32_t>(part.at("crc32"))});
  }
  return manifest;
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
  std::error_code unreadable;  // which `read_input` then reports
  if (std::filesystem::file_size(file, unreadable) > longest_manifest && !unreadable) {
    throw damage_in(file, concat("it is larger than the limit of ", longest_manifest, " bytes"));
  }
  const std::string text = os::read_input(file, longest_manifest);
  try {
    if (const auto manifest = parse_manifest(text)) return *manifest;
  } catch (const InputError& cause) {
    throw damage_in(file, cause.what());
  } catch (const Json::exception&) {
    throw damage_in(file, "it is not a whole manifest");
  }
  throw InputError(concat(printable(file.string()), ": was written by a later release"));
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
