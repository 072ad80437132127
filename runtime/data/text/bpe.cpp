#include "runtime/data/text/bpe.hpp"

#include <algorithm>
#include <functional>
#include <iterator>
#include <queue>
#include <utility>

#include "runtime/data/text/words.hpp"

namespace troupe::data {
namespace {

/// Merges the bytes of one word. A list and a heap keep that quick where a word is very long, as
/// in scripts that have no spaces.
std::vector<Token> merge_word(const BpeRules& rules, std::string_view word) {
  constexpr Token absorbed = -1;
  struct Piece {
    Token token;
    std::int64_t previous;
    std::int64_t next;
  };
  const std::int64_t end = std::ssize(word);
  std::vector<Piece> pieces;
  pieces.reserve(end);
  for (std::int64_t at = 0; at < end; ++at) {
    pieces.push_back({rules.token_of_byte[static_cast<std::uint8_t>(word[at])], at - 1, at + 1});
  }

  const auto merge_at = [&](std::int64_t at) -> const BpeRules::Merge* {
    if (at < 0 || pieces[at].token == absorbed || pieces[at].next == end) return nullptr;
    const auto found =
        rules.merges.find(BpeRules::pair(pieces[at].token, pieces[pieces[at].next].token));
    return found == rules.merges.end() ? nullptr : &found->second;
  };
  using RankAndPlace = std::pair<std::int32_t, std::int64_t>;
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> candidates;
  const auto consider = [&](std::int64_t at) {
    if (const auto* merge = merge_at(at)) candidates.emplace(merge->rank, at);
  };
  for (std::int64_t at = 0; at < end; ++at) consider(at);

  while (!candidates.empty()) {
    const auto [rank, at] = candidates.top();
    candidates.pop();
    const auto* merge = merge_at(at);
    if (!merge || merge->rank != rank) continue;  // an earlier merge took one of the two
    Piece& left = pieces[at];
    Piece& right = pieces[left.next];
    left.token = merge->merged;
    left.next = right.next;
    right.token = absorbed;
    if (left.next != end) pieces[left.next].previous = at;
    consider(left.previous);
    consider(at);
  }

  std::vector<Token> tokens;
  for (std::int64_t at = 0; at != end; at = pieces[at].next) tokens.push_back(pieces[at].token);
  return tokens;
}

class Bpe : public Tokenizer {
 public:
  Bpe(BpeRules rules, FileSet files) : rules_(std::move(rules)), files_(std::move(files)) {
    for (const auto& [text, token] : rules_.added) {
      added_by_first_byte_[static_cast<std::uint8_t>(text.front())].emplace_back(text, token);
    }
  }

  job::Tokenizer kind() const override { return job::Tokenizer::bpe; }
  std::int64_t size() const override { return std::ssize(rules_.bytes_of_token); }

  std::vector<Token> encode(std::string_view text) const override {
    std::vector<Token> tokens;
    std::unordered_map<std::string_view, std::vector<Token>> known_words;
    const auto encode_word = [&](std::string_view word) {
      std::vector<Token>& merged = known_words[word];
      if (merged.empty()) merged = merge_word(rules_, word);
      std::ranges::copy(merged, std::back_inserter(tokens));
    };

    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size();) {
      const Added* added = longest_added(text.substr(at));
      if (!added) {
        ++at;
        continue;
      }
      for_each_word(text.substr(done, at - done), encode_word);
      tokens.push_back(added->second);
      done = at += added->first.size();
    }
    for_each_word(text.substr(done), encode_word);
    return tokens;
  }

  std::string decode(Token token) const override { return rules_.bytes_of_token.at(token); }
  std::optional<Token> end_of_text() const override { return rules_.end_of_text; }
  FileSet files() const override { return files_; }

 private:
  using Added = std::pair<std::string_view, Token>;

  /// The added token that `text` starts with, or null.
  const Added* longest_added(std::string_view text) const {
    const Added* longest = nullptr;
    // They are sorted, so one that continues another comes after it.
    for (const Added& added : added_by_first_byte_[static_cast<std::uint8_t>(text.front())]) {
      if (text.starts_with(added.first)) longest = &added;
    }
    return longest;
  }

  BpeRules rules_;
  FileSet files_;
  std::array<std::vector<Added>, 256> added_by_first_byte_;
};

}  // namespace

std::unique_ptr<Tokenizer> bpe_tokenizer(BpeRules rules, FileSet files) {
  return std::make_unique<Bpe>(std::move(rules), std::move(files));
}

}  // namespace troupe::data
