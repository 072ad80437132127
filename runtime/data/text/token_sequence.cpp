#include "runtime/data/text/token_sequence.hpp"

#include <algorithm>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/data/text/utf8.hpp"

namespace troupe::data {
namespace {

/// Enough to find a wrong vocabulary at once, without reading a corpus of many gigabytes.
constexpr std::size_t tokens_checked_early = 1 << 22;

std::span<const std::uint16_t> tokens_in(const os::MappedFile& mapped, const os::Path& file) {
  const std::string name = printable(file.string());
  const std::string_view bytes(reinterpret_cast<const char*>(mapped.bytes().data()),
                               mapped.bytes().size());
  if (bytes.empty()) throw InputError(name + ": is empty");
  if (bytes.starts_with("\x93NUMPY")) {
    throw InputError(name + ": has NumPy's header; write the tokens with ndarray.tofile instead");
  }
  if (bytes.size() % sizeof(std::uint16_t) != 0) {
    throw InputError(concat(name, ": has ", bytes.size(),
                            " bytes, an odd number, so it is not a file of uint16 tokens"));
  }
  const std::span tokens(reinterpret_cast<const std::uint16_t*>(bytes.data()), bytes.size() / 2);

  // Wider integers would pass for tokens with a zero after each.
  constexpr std::size_t telling_pairs = 256;
  std::size_t pairs = 0;
  while (2 * pairs + 1 < tokens.size() && tokens[2 * pairs + 1] == 0) ++pairs;
  if (pairs >= telling_pairs && pairs == tokens.size() / 2) {
    throw InputError(name + ": every second token is 0, so it holds integers wider than uint16");
  }
  return tokens;
}

}  // namespace

template <class Stored>
void TokenSequence::check(const os::Path& file, std::span<const Stored> tokens,
                          std::int64_t offset) const {
  const auto beyond = std::ranges::find_if(tokens, [&](Token one) { return one >= vocabulary_; });
  if (beyond == tokens.end()) return;
  throw InputError(concat(printable(file.string()), ": the token at index ",
                          offset + (beyond - tokens.begin()), " is ", *beyond,
                          ", but the vocabulary runs from 0 to ", vocabulary_ - 1));
}

void TokenSequence::append_text(const os::Path& file, const Tokenizer& tokenizer) {
  const std::string text = read_text(file);
  if (text.empty()) throw InputError(printable(file.string()) + ": is empty");
  const auto tokens = std::make_shared<std::vector<Token>>();
  try {
    *tokens = tokenizer.encode(text);
  } catch (const InputError& error) {
    throw InputError(concat(printable(file.string()), ':', error.what()));
  }
  check<Token>(file, *tokens, 0);
  parts_.push_back({file, size() + std::ssize(*tokens), std::span<const Token>(*tokens), tokens});
}

void TokenSequence::append_token_file(const os::Path& file) {
  const auto mapped = std::make_shared<os::MappedFile>(file);
  const std::span tokens = tokens_in(*mapped, file);
  check(file, tokens.first(std::min(tokens.size(), tokens_checked_early)), 0);
  parts_.push_back({file, size() + std::ssize(tokens), tokens, mapped});
}

void TokenSequence::read(std::int64_t begin, std::span<std::int64_t> out) const {
  ensure(begin + std::ssize(out) <= size(), "tokens are read within their sequence");
  for (auto part = std::ranges::upper_bound(parts_, begin, {}, &Part::end); !out.empty(); ++part) {
    const std::int64_t count = std::min(std::ssize(out), part->end - begin);
    std::visit(
        [&](auto tokens) {
          const std::int64_t offset = std::ssize(tokens) - (part->end - begin);
          check(part->file, tokens.subspan(offset, count), offset);
          std::ranges::copy(tokens.subspan(offset, count), out.begin());
        },
        part->tokens);
    begin += count;
    out = out.subspan(count);
  }
}

Token largest_token_in(const os::Path& file) {
  const os::MappedFile mapped(file);
  return std::ranges::max(tokens_in(mapped, file));
}

}  // namespace troupe::data
