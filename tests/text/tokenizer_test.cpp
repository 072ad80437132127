#include "runtime/data/text/tokenizer.hpp"

#include <numeric>

#include <doctest/doctest.h>

#include "runtime/data/text/bpe.hpp"
#include "tests/text/scratch.hpp"

namespace troupe::data {
namespace {

using Tokens = std::vector<Token>;
using Words = std::vector<std::string>;

Words words_of(std::string_view text) {
  Words words;
  for_each_word(text, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

/// Bytes are their own tokens; 256 is "bc", 257 "ab", 258 "aa" and 259 "aaaa".
std::unique_ptr<Tokenizer> small_bpe() {
  BpeRules rules;
  std::iota(rules.token_of_byte.begin(), rules.token_of_byte.end(), 0);
  rules.merges = {{BpeRules::pair('b', 'c'), {0, 256}},
                  {BpeRules::pair('a', 'b'), {1, 257}},
                  {BpeRules::pair('a', 'a'), {2, 258}},
                  {BpeRules::pair(258, 258), {3, 259}}};
  rules.added = {{"<a>", {260}}, {"<a>>", {261}}, {"a<", {262, /*is_late=*/true}}};
  return bpe_tokenizer(std::move(rules), {});
}

TEST_CASE("words are cut as GPT-2 cuts them") {
  CHECK(words_of("He'll pay 12€!") == Words{"He", "'ll", " pay", " 12", "€!"});
  CHECK(words_of("a   b\n\nc  ") == Words{"a", "  ", " b", "\n", "\n", "c", "  "});
  CHECK(words_of("IT'S 日本語。") == Words{"IT", "'", "S", " 日本語", "。"});
  CHECK(words_of("!\u180e!\u00a0!") == Words{"!\u180e!", "\u00a0", "!"});
}

TEST_CASE("merges go by rank, then from the left, and stay within a word") {
  const auto bpe = small_bpe();
  CHECK(bpe->encode("abc") == Tokens{'a', 256});
  CHECK(bpe->encode("aaa") == Tokens{258, 'a'});
  CHECK(bpe->encode("aaaaab a") == Tokens{259, 257, ' ', 'a'});
  CHECK(bpe->encode("").empty());
}

TEST_CASE("the longest added token wins, and a late one takes what is left") {
  CHECK(small_bpe()->encode("a<b") == Tokens{262, 'b'});
  CHECK(small_bpe()->encode("a<a>a<a>><a") == Tokens{'a', 260, 'a', 261, '<', 'a'});
}

TEST_CASE("a word or a gap of a million bytes is no obstacle") {
  CHECK(small_bpe()->encode(std::string(1'000'000, 'a')) == Tokens(250'000, 259));
  CHECK(words_of(std::string(1'000'000, ' ') + 'a').size() == 2);
}

TEST_CASE_FIXTURE(test::Scratch, "characters are numbered by code point, and can be saved") {
  for (const auto& [name, text] : character_tokenizer(Words{"bé\n", "😀a"})->files()) {
    write(name, text);
  }
  const auto characters = read_tokenizer(folder);
  CHECK(characters->size() == 5);
  CHECK(characters->encode("\nabé😀") == Tokens{0, 1, 2, 3, 4});
  CHECK(characters->decode(3) == "é");
  CHECK_REFUSED(characters->encode("a\néz"), "2:2: the character 'z' is not among");
}

TEST_CASE_FIXTURE(test::Scratch, "bytes are their own tokens, and can be saved") {
  for (const auto& [name, text] : byte_tokenizer()->files()) write(name, text);
  CHECK(read_tokenizer(folder)->encode("aé") == Tokens{0x61, 0xc3, 0xa9});
  CHECK(read_tokenizer(folder)->decode(0xc3) == "\xc3");
}

TEST_CASE_FIXTURE(test::Scratch, "damaged and foreign tokenizers are refused") {
  CHECK(read_tokenizer(folder) == nullptr);
  write("vocab.json", R"({"a": 0})");
  CHECK_REFUSED(read_tokenizer(folder), "vocab.json: has no token for the byte");
  write("vocab.json", R"({"a": -1})");
  CHECK_REFUSED(read_tokenizer(folder), "'a': needs an id");
  write("tokenizer.json", R"({"model": {"type": "WordPiece"}})");
  CHECK_REFUSED(read_tokenizer(folder), "model/type: is");
  write("alphabet.json", R"({"format": 2})");
  CHECK_REFUSED(read_tokenizer(folder), "format: is '2', but only 1 is supported");
  write("alphabet.json", R"({"format": 1, "characters": ["a", "a"]})");
  CHECK_REFUSED(read_tokenizer(folder), "'a' is listed twice");
  write("alphabet.json", "{\n  nonsense");
  CHECK_REFUSED(read_tokenizer(folder), "alphabet.json:2:");
}

}  // namespace
}  // namespace troupe::data
