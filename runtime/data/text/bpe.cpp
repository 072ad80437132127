#include "runtime/data/text/bpe.hpp"

#include <algorithm>
#include <iterator>
#include <queue>
#include <utility>

#include "messages/errors.hpp"
#include "messages/text.hpp"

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

using TextVisitor = std::function<void(std::string_view)>;

/// Finds the early or the late added tokens: the leftmost first, and of those the longest.
class AddedTokens {
 public:
  AddedTokens(const BpeRules& rules, bool late) {
    for (const auto& [text, added] : rules.added) {
      if (added.is_late != late) continue;
      by_first_byte_[static_cast<std::uint8_t>(text.front())].emplace_back(text, added.token);
    }
  }

  /// Appends those in `text` to `tokens`, and passes what lies around them to `encode_rest`.
  void encode(std::string_view text, std::vector<Token>& tokens,
              const TextVisitor& encode_rest) const {
    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size();) {
      const Entry* found = longest_at_start(text.substr(at));
      if (!found) {
        ++at;
        continue;
      }
      encode_rest(text.substr(done, at - done));
      if (!found->second) {
        throw InputError(
            concat(" the text holds ", quote(found->first),
                   ", a special token that has no id in the "
                   "tokenizer's files; load the tokenizer in transformers and save it again"));
      }
      tokens.push_back(*found->second);
      at += found->first.size();
      done = at;
    }
    encode_rest(text.substr(done));
  }

 private:
  using Entry = std::pair<std::string, std::optional<Token>>;

  const Entry* longest_at_start(std::string_view text) const {
    const Entry* longest = nullptr;
    // They are sorted, so one that continues another comes after it.
    for (const Entry& entry : by_first_byte_[static_cast<std::uint8_t>(text.front())]) {
      if (text.starts_with(entry.first)) longest = &entry;
    }
    return longest;
  }

  std::array<std::vector<Entry>, 256> by_first_byte_;
};

class Bpe : public Tokenizer {
 public:
  Bpe(BpeRules rules, FileSet files) : rules_(std::move(rules)), files_(std::move(files)) {}

  job::Tokenizer kind() const override { return job::Tokenizer::bpe; }
  std::int64_t size() const override { return std::ssize(rules_.bytes_of_token); }

  std::vector<Token> encode(std::string_view text) const override {
    std::vector<Token> tokens = rules_.before;
    std::unordered_map<std::string_view, std::vector<Token>> known_words;
    const auto encode_word = [&](std::string_view word) {
      std::vector<Token>& merged = known_words[word];
      if (merged.empty()) merged = merge_word(rules_, word);
      std::ranges::copy(merged, std::back_inserter(tokens));
    };
    const auto encode_plain = [&](std::string_view part) { for_each_word(part, encode_word); };
    early_.encode(text, tokens,
                  [&](std::string_view part) { late_.encode(part, tokens, encode_plain); });
    tokens.insert(tokens.end(), rules_.after.begin(), rules_.after.end());
    return tokens;
  }

  std::string decode(Token token) const override { return rules_.bytes_of_token.at(token); }
  std::optional<Token> end_of_text() const override { return rules_.end_of_text; }
  FileSet files() const override { return files_; }

 private:
  BpeRules rules_;
  FileSet files_;
  AddedTokens early_{rules_, /*late=*/false};
  AddedTokens late_{rules_, /*late=*/true};
};

}  // namespace

std::unique_ptr<Tokenizer> bpe_tokenizer(BpeRules rules, FileSet files) {
  return std::make_unique<Bpe>(std::move(rules), std::move(files));
}

}  // namespace troupe::data
