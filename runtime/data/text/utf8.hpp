#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace troupe::data {

/// Converts UTF-16 or UTF-32, in one byte order, to UTF-8.
class WideDecoder {
 public:
  /// For the byte order mark that `text` starts with. None if there is none.
  static std::optional<WideDecoder> for_mark_of(std::string_view text);

  std::string_view mark() const { return mark_; }
  const char* name() const { return name_; }
  /// Puts as much as is valid in `text`, and tells whether that is all.
  bool decode(std::string_view wide, std::string& text) const;

 private:
  WideDecoder(std::string_view mark, const char* name);

  std::string_view mark_;
  const char* name_;
  std::shared_ptr<void> converter_;
};

bool is_utf8(std::string_view text);

/// The bytes of the first character of `text`, or none if it does not start with valid UTF-8.
std::string_view first_character(std::string_view text);

/// `text` with U+FFFD in place of each byte that is not part of a character.
std::string repaired(std::string_view text);

/// The same with \xHH, so that texts that differ still do.
std::string escaped(std::string_view text);

/// Where a byte of UTF-8 text lies, as "line:column".
std::string place_in(std::string_view text, std::size_t offset);

/// A text file as UTF-8, with no byte order mark and with "\n" for each line ending. UTF-16 and
/// UTF-32 are converted if they are marked. Throws `InputError`.
std::string read_text(const std::filesystem::path& file);

}  // namespace troupe::data
