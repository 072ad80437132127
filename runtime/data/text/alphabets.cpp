// The tokenizers that cut text into single characters or bytes.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "runtime/data/text/json_file.hpp"
#include "runtime/data/text/tokenizer.hpp"
#include "runtime/data/text/utf8.hpp"

namespace troupe::data {
namespace {

constexpr const char* alphabet_file = "alphabet.json";
constexpr int alphabet_format = 1;

FileSet saved(Json alphabet) {
  alphabet["format"] = alphabet_format;
  return {{alphabet_file, alphabet.dump(2) + '\n'}};
}

/// Calls `visit(character, offset)` for each character in turn.
template <class Visitor>
void for_each_character(std::string_view text, const Visitor& visit) {
  for (std::size_t at = 0; at < text.size();) {
    const std::string_view character = first_character(text.substr(at));
    if (character.empty()) throw InputError(place_in(text, at) + ": is not valid UTF-8");
    visit(character, at);
    at += character.size();
  }
}

class Characters : public Tokenizer {
 public:
  explicit Characters(std::vector<std::string> characters) : characters_(std::move(characters)) {
    for (Token token = 0; token < std::ssize(characters_); ++token) {
      tokens_.emplace(characters_[token], token);
    }
  }

  job::Tokenizer kind() const override { return job::Tokenizer::characters; }
  std::int64_t size() const override { return std::ssize(characters_); }

  std::vector<Token> encode(std::string_view text) const override {
    std::vector<Token> tokens;
    tokens.reserve(text.size());
    for_each_character(text, [&](std::string_view character, std::size_t offset) {
      const auto found = tokens_.find(character);
      if (found == tokens_.end()) {
        throw InputError(concat(place_in(text, offset), ": the character ", quote(character),
                                " is not among the model's ", counted(size(), "character")));
      }
      tokens.push_back(found->second);
    });
    return tokens;
  }

  std::string decode(Token token) const override { return characters_.at(token); }

  FileSet files() const override {
    return saved({{"kind", "characters"}, {"characters", characters_}});
  }

 private:
  std::vector<std::string> characters_;
  std::unordered_map<std::string_view, Token> tokens_;
};

class Bytes : public Tokenizer {
 public:
  job::Tokenizer kind() const override { return job::Tokenizer::bytes; }
  std::int64_t size() const override { return 256; }

  std::vector<Token> encode(std::string_view text) const override {
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(text.data());
    return {bytes, bytes + text.size()};
  }

  std::string decode(Token token) const override { return {static_cast<char>(token)}; }
  FileSet files() const override { return saved({{"kind", "bytes"}}); }
};

}  // namespace

std::unique_ptr<Tokenizer> character_tokenizer(std::span<const std::string> texts) {
  std::unordered_set<std::string_view> seen;
  for (const std::string& text : texts) {
    for_each_character(
        text, [&](std::string_view character, std::size_t /*offset*/) { seen.insert(character); });
  }
  std::vector<std::string> characters(seen.begin(), seen.end());
  std::ranges::sort(characters);  // UTF-8 sorts as its code points do
  return std::make_unique<Characters>(std::move(characters));
}

std::unique_ptr<Tokenizer> byte_tokenizer() { return std::make_unique<Bytes>(); }

std::unique_ptr<Tokenizer> read_alphabet(const std::filesystem::path& folder) {
  if (!std::filesystem::exists(folder / alphabet_file)) return nullptr;
  const JsonFile file(folder / alphabet_file);
  file.expect("format", alphabet_format);
  if (file["kind"] == "bytes") return byte_tokenizer();
  file.expect("kind", "characters");

  auto characters = file.get<std::vector<std::string>>("characters");
  std::unordered_set<std::string> seen;
  for (const std::string& character : characters) {
    if (character.empty() || first_character(character) != character) {
      throw file.error("characters", quote(character) + " is not one character");
    }
    if (!seen.insert(character).second) {
      throw file.error("characters", quote(character) + " is listed twice");
    }
  }
  return std::make_unique<Characters>(std::move(characters));
}

}  // namespace troupe::data
