#include "runtime/job/suggest.hpp"

#include <algorithm>
#include <cctype>
#include <limits>
#include <numeric>
#include <utility>

#include "messages/text.hpp"

namespace troupe::job {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto lower = [](char letter) { return std::tolower(static_cast<unsigned char>(letter)); };
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t column = 1; column < row.size(); ++column) {
      const std::size_t replaced = diagonal + (lower(letter) == lower(b[column - 1]) ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }
std::string_view table_of(std::string_view name) { return name.substr(0, name.rfind('.') + 1); }

/// What other trainers call some of our keys.
std::string_view in_our_words(std::string_view word) {
  constexpr std::pair<std::string_view, std::string_view> synonyms[] = {
      {"learning_rate", "lr"}, {"type", "kind"},          {"name", "kind"},
      {"layers", "sizes"},     {"world_size", "workers"}, {"max_grad_norm", "clip_norm"},
      {"backend", "transport"}};
  for (const auto& [theirs, ours] : synonyms) {
    if (word == theirs) return ours;
  }
  return word;
}

/// From 0 for the same word to about 1 for nothing in common.
double difference(std::string_view a, std::string_view b) {
  const auto longer = static_cast<double>(std::max({a.size(), b.size(), std::size_t{1}}));
  const double edits = static_cast<double>(edit_distance(a, b)) / longer;
  const bool contains = a.find(b) != a.npos || b.find(a) != b.npos;  // "batch_size", "epoch"
  return contains ? edits / 2 : edits;
}

}  // namespace

std::string nearest(std::string_view word, const std::vector<std::string>& known) {
  word = word.substr(0, 100);
  return *std::ranges::min_element(known, {}, [&](const std::string& candidate) {
    if (candidate.empty()) return std::numeric_limits<double>::max();
    return difference(in_our_words(last_part(word)), last_part(candidate)) +
           0.3 * difference(table_of(word), table_of(candidate));
  });
}

std::optional<std::string> likely_meant(std::string_view word,
                                        const std::vector<std::string>& known) {
  if (known.empty()) return std::nullopt;
  std::string guess = nearest(word, known);
  if (difference(word.substr(0, 100), guess) > 0.4) return std::nullopt;
  return guess;
}

std::string not_one_of(std::string_view word, const std::vector<std::string>& known) {
  if (known.empty()) return quote(word) + " is not registered, and nor is any other name";
  const auto guess = likely_meant(word, known);
  return concat(quote(word), " is not one of ", join(known),
                guess ? concat("; did you mean ", quote(*guess), '?') : "");
}

}  // namespace troupe::job
