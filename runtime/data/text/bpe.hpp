#pragma once

#include <array>
#include <unordered_map>

#include "runtime/data/text/tokenizer.hpp"

namespace troupe::data {

/// What a byte-level BPE has learnt.
struct BpeRules {
  struct Merge {
    std::int32_t rank;  ///< the lowest applies first
    Token merged;
  };

  static std::uint64_t pair(Token left, Token right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  }

  std::vector<std::string> bytes_of_token;
  std::array<Token, 256> token_of_byte{};
  std::unordered_map<std::uint64_t, Merge> merges;  ///< by `pair`
  std::map<std::string, Token> added;               ///< found in the text before it is cut up
  std::optional<Token> end_of_text;
};

/// `files` are those that the rules were read from.
std::unique_ptr<Tokenizer> bpe_tokenizer(BpeRules rules, FileSet files);

}  // namespace troupe::data
