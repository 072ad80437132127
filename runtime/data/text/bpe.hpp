#pragma once

#include <array>
#include <functional>
#include <string_view>
#include <unordered_map>

#include "runtime/data/text/tokenizer.hpp"

namespace troupe::data {

/// What a byte-level BPE has learnt.
struct BpeRules {
  struct Merge {
    std::int32_t rank;  ///< the lowest applies first
    Token merged;
  };

  /// A token that is found in the text before that is cut into words.
  struct Added {
    std::optional<Token> token;  ///< none if the files name it, and give it no id
    bool is_late = false;        ///< it is looked for only between the others
  };

  static std::uint64_t pair(Token left, Token right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  }

  std::vector<std::string> bytes_of_token;
  std::array<Token, 256> token_of_byte{};
  std::unordered_map<std::uint64_t, Merge> merges;  ///< by `pair`
  std::map<std::string, Added> added;
  std::optional<Token> end_of_text;
  // Around every text.
  std::vector<Token> before;
  std::vector<Token> after;
};

/// `files` are those that the rules were read from.
std::unique_ptr<Tokenizer> bpe_tokenizer(BpeRules rules, FileSet files);

/// Cuts valid UTF-8 as GPT-2 does before it merges: into contractions and runs of letters, of
/// numbers, of other signs and of white space. A space goes with the word after it.
void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit);

}  // namespace troupe::data
