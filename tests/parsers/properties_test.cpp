#include <fstream>

#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "tests/parsers/harness.hpp"
#include "tests/support/checks.hpp"

namespace troupe::tests {
namespace {

/// The fuzzers' dictionary: a quoted word a line, with \xHH for any byte.
std::vector<std::string> read_words() {
  std::vector<std::string> words;
  std::ifstream file(TROUPE_WORDS);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with('"')) continue;
    std::string& word = words.emplace_back();
    for (std::size_t at = 1; at + 1 < line.size(); ++at) {
      const bool is_hex = line[at] == '\\' && line[++at] == 'x';
      word += is_hex ? static_cast<char>(std::stoi(line.substr(at + 1, 2), nullptr, 16)) : line[at];
      if (is_hex) at += 2;
    }
  }
  REQUIRE(!words.empty());
  return words;
}

/// Leaves the first byte, which says what kind of input it is.
void mutate(std::string& input, Dice& dice) {
  static const std::vector<std::string> words = read_words();
  constexpr const char* digits = "0123456789";
  const std::string& word = words[dice.below(words.size())];
  const std::size_t at = 1 + dice.below(input.size());
  const std::size_t length = dice.among<std::size_t>({0, 1, 1, 4, 30});
  switch (dice.below(6)) {
    case 0:
      input.resize(at);
      break;
    case 1:
      input.replace(at, length, dice.bytes(length));
      break;
    case 2:
      input.erase(at, length);
      break;
    case 3:
      input.insert(at, input.substr(dice.below(input.size()), length));
      break;
    case 4:
      input.replace(at, dice.one_in(2) ? word.size() : 0, word);
      break;
    default:  // the next number as a whole, which mostly leaves the syntax intact
      const std::size_t start = std::min(input.find_first_of(digits, at), input.size());
      input.replace(start, input.find_first_not_of(digits, start) - start, word);
  }
}

void check_properties(const Parser& parser) {
  int accepted = 0;
  int refused = 0;
  for (std::uint32_t seed = 0; seed < 200; ++seed) {
    INFO("seed ", seed);
    std::vector<std::string> inputs = valid_inputs(parser, seed);
    for (const std::string& input : inputs)
      REQUIRE_MESSAGE(accepts(parser, input), printable(input));
    inputs.pop_back();  // changed rolls are only another valid sample
    Dice dice(Dice::rolls_for(~seed));
    for (int round = 0; round < 30; ++round) {
      std::string input = inputs[round % inputs.size()];
      for (int left = dice.among({1, 1, 2, 3}); left > 0; --left) mutate(input, dice);
      INFO("input ", printable(input));
      REQUIRE_NOTHROW(++(accepts(parser, input) ? accepted : refused));
    }
  }
  // Or the changes would all be caught by the first check, or miss what is checked.
  CHECK(accepted > 200);
  CHECK(refused > 200);
}

TEST_CASE("valid input is read rightly, and changed input gives a value or a clear refusal") {
  SUBCASE("idx") { check_properties(idx_parser); }
  SUBCASE("safetensors") { check_properties(safetensors_parser); }
  SUBCASE("manifest") { check_properties(manifest_parser); }
  SUBCASE("csv") { check_properties(csv_parser); }
  SUBCASE("slots") { check_properties(slots_parser); }
}

TEST_CASE("what was read is written again with the same meaning") {
  const auto contents_of = [](const os::Path& file) { return os::read_all(os::open_input(file)); };
  for (std::uint32_t seed = 0; seed < 20; ++seed) {
    INFO("seed ", seed);
    Dice dice(Dice::rolls_for(seed));
    const Sample tensors = safetensors_parser.draw(dice);
    const checkpoint::SafetensorsFile first(
        scratch_file("first", safetensors_parser.pack(tensors.contents)));
    const os::Path second = scratch_file("second", "");
    const checkpoint::Checksum written = checkpoint::write_safetensors(second, first.tensors());
    CHECK(written == checkpoint::checksum_of(second));
    CHECK(safetensors_parser.read(contents_of(second)) == tensors.meaning);

    const Sample manifest = manifest_parser.draw(dice);
    const os::Path file =
        scratch_file(checkpoint::manifest_name, manifest_parser.pack(manifest.contents));
    checkpoint::write_manifest(file.parent_path(), checkpoint::read_manifest(file.parent_path()));
    CHECK(manifest_parser.read(contents_of(file)) == manifest.meaning);
  }
}

// Only damage makes a run go back to the checkpoint before.
TEST_CASE("any flipped bit of a manifest is damage, or changes nothing") {
  Dice dice(Dice::rolls_for(1));
  const Sample sample = manifest_parser.draw(dice);
  const std::string intact = manifest_parser.pack(sample.contents);
  for (std::size_t bit = 0; bit < 8 * intact.size(); ++bit) {
    std::string file = intact;
    file[bit / 8] = static_cast<char>(file[bit / 8] ^ (1 << bit % 8));
    INFO(printable(file));
    try {
      const std::string meaning = manifest_parser.read(file);
      REQUIRE(meaning == sample.meaning);
    } catch (const checkpoint::Damage&) {
    }
  }
}

}  // namespace
}  // namespace troupe::tests
