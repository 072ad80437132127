#pragma once

#include <variant>

#include "runtime/data/text/tokenizer.hpp"
#include "runtime/os/files.hpp"

namespace troupe::data {

/// The tokens of several files, end to end.
class TokenSequence {
 public:
  explicit TokenSequence(std::int64_t vocabulary) : vocabulary_(vocabulary) {}

  /// Each throws `InputError`.
  void append_text(const os::Path& file, const Tokenizer& tokenizer);
  void append_token_file(const os::Path& file);

  std::int64_t size() const { return parts_.empty() ? 0 : parts_.back().end; }

  /// Fills `out` with the tokens from `begin` on. Throws `InputError` at one beyond the vocabulary.
  void read(std::int64_t begin, std::span<std::int64_t> out) const;

 private:
  struct Part {
    os::Path file;
    std::int64_t end;  ///< in the whole sequence
    std::variant<std::span<const Token>, std::span<const std::uint16_t>> tokens;
    std::shared_ptr<const void> owner;
  };

  template <class Stored>
  void check(const os::Path& file, std::span<const Stored> tokens, std::int64_t offset) const;

  std::int64_t vocabulary_;
  std::vector<Part> parts_;
};

/// Reads all of a flat file of uint16 tokens. Throws `InputError`.
Token largest_token_in(const os::Path& file);

}  // namespace troupe::data
