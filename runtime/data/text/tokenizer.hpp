#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/job/sections/data.hpp"

namespace troupe::data {

using Token = std::int32_t;

/// Contents by file name.
using FileSet = std::map<std::string, std::string>;

class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  virtual job::Tokenizer kind() const = 0;
  /// All its tokens are below this.
  virtual std::int64_t size() const = 0;
  /// `text` is valid UTF-8. Throws `InputError`, as "line:column: cause", if it has no token for
  /// some part of it.
  virtual std::vector<Token> encode(std::string_view text) const = 0;
  /// The bytes that a token stands for, which need not be whole characters.
  virtual std::string decode(Token token) const = 0;
  /// The token between documents, if there is one.
  virtual std::optional<Token> end_of_text() const { return std::nullopt; }
  /// What `read_tokenizer` needs to make it again.
  virtual FileSet files() const = 0;
};

/// A token for each character that occurs in the texts, in the order of their code points.
std::unique_ptr<Tokenizer> character_tokenizer(std::span<const std::string> texts);

std::unique_ptr<Tokenizer> byte_tokenizer();

/// The tokenizer of characters or of bytes that a run saved in a folder, or null.
std::unique_ptr<Tokenizer> read_alphabet(const std::filesystem::path& folder);

/// GPT-2's byte-level BPE, from a folder that `transformers` could read it from, or null.
std::unique_ptr<Tokenizer> read_bpe(const std::filesystem::path& folder);

/// Whichever tokenizer a folder holds, or null.
inline std::unique_ptr<Tokenizer> read_tokenizer(const std::filesystem::path& folder) {
  if (auto alphabet = read_alphabet(folder)) return alphabet;
  return read_bpe(folder);
}

}  // namespace troupe::data
