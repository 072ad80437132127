#include <algorithm>
#include <limits>
#include <set>

#include <nlohmann/json.hpp>
#include <zlib.h>

#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "tests/parsers/harness.hpp"

namespace troupe::tests {
namespace {

using Json = nlohmann::json;

std::uint32_t crc32_of(std::string_view text) {
  return ::crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size());
}

/// The files that lie beside every manifest.
const std::vector<CheckpointPart>& parts_on_disk() {
  static const std::vector<CheckpointPart> parts = [] {
    std::vector<CheckpointPart> made;
    for (const std::string_view contents : {"first", "", "the third"}) {
      const std::string name = checkpoint::part_name(static_cast<int>(made.size()));
      scratch_file(name, contents);
      made.push_back({name, contents.size(), crc32_of(contents)});
    }
    return made;
  }();
  return parts;
}

std::string describe(const checkpoint::Manifest& manifest) {
  std::string text = concat(manifest.step, ' ', manifest.cursor.epoch, ' ', manifest.cursor.offset,
                            ' ', manifest.last_step, ' ', std::hexfloat, manifest.learning_rate,
                            ' ', manifest.time, ' ', manifest.job);
  for (const CheckpointPart& part : manifest.parts) {
    text += concat('\n', part.file, ' ', part.bytes, ' ', part.crc32);
  }
  return text;
}

Sample draw(Dice& dice) {
  const auto count = [&] {
    return static_cast<std::int64_t>(dice.below(
        dice.among<std::size_t>({10, 100'000, std::numeric_limits<std::int64_t>::max()})));
  };
  checkpoint::Manifest manifest{count(),
                                {count() + 1, count()},
                                count(),
                                1 / static_cast<double>(count() + 1),
                                static_cast<double>(count()) / 7,
                                dice.among({"", "seed = 1\n[model]\nkind = \"größe\\\\\"\n"}),
                                parts_on_disk()};
  manifest.parts.resize(dice.below(manifest.parts.size() + 1));
  Json document = {
      {"format", 1},
      {"version", "0.1.0"},
      {"step", manifest.step},
      {"cursor", {{"epoch", manifest.cursor.epoch}, {"offset", manifest.cursor.offset}}},
      {"schedule", {{"last_step", manifest.last_step}, {"lr", manifest.learning_rate}}},
      {"time", manifest.time},
      {"job", manifest.job},
      {"parts", Json::array()}};
  for (const CheckpointPart& part : manifest.parts) {
    document["parts"].push_back(
        {{"file", part.file}, {"bytes", part.bytes}, {"crc32", part.crc32}});
  }
  return {document.dump(), describe(manifest)};
}

/// Gives it the right checksum, so that a change reaches the code behind that check.
std::string seal(std::string_view contents) {
  const bool is_safe_to_dump = std::ranges::count(contents, '[') < 200;  // `dump` recurses
  Json document = is_safe_to_dump ? Json::parse(contents, nullptr, false) : Json();
  if (!document.is_object()) return std::string(contents);
  document.erase("crc32");
  document["crc32"] = crc32_of(document.dump());
  return document.dump();
}

std::string read(std::string_view file) {
  parts_on_disk();
  const os::Path folder = scratch_file(checkpoint::manifest_name, file).parent_path();
  const checkpoint::Manifest manifest = checkpoint::verify(folder);
  ensure(std::min({manifest.step, manifest.last_step, manifest.cursor.epoch,
                   manifest.cursor.offset}) >= 0,
         "no count is negative");
  std::set<std::string> names;
  for (const CheckpointPart& part : manifest.parts) {
    ensure(std::ranges::count(parts_on_disk(), part.file, &CheckpointPart::file) == 1,
           "each part is a file of the checkpoint");
    ensure(names.insert(part.file).second, "no part is listed twice");
  }
  return describe(manifest);
}

}  // namespace

const Parser manifest_parser{draw, seal, read};

}  // namespace troupe::tests
