#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace troupe::data {

/// UTF-16 or UTF-32, in one byte order.
struct WideEncoding {
  std::string_view mark;
  const char* name;  ///< as iconv knows it
};

/// The one whose byte order mark `text` starts with, or null.
const WideEncoding* wide_encoding_of(std::string_view text);

/// The bytes of the first character of `text`, or none if it does not start with valid UTF-8.
std::string_view first_character(std::string_view text);

/// `text` with U+FFFD in place of each byte that is not part of a character.
std::string repaired(std::string_view text);

/// Where a byte of UTF-8 text lies, as "line:column".
std::string place_in(std::string_view text, std::size_t offset);

/// A text file as UTF-8, with no byte order mark and with "\n" for each line ending. UTF-16 and
/// UTF-32 are converted if they are marked. Throws `InputError`.
std::string read_text(const std::filesystem::path& file);

}  // namespace troupe::data
