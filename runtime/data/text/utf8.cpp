#include "runtime/data/text/utf8.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>

#include <iconv.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/files.hpp"

namespace troupe::data {
namespace {

using namespace std::string_view_literals;

/// Every process holds a text and its tokens in memory. More than this belongs in token files.
constexpr std::size_t largest_file_bytes = std::size_t{2} << 30;

// UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
constexpr WideEncoding wide_encodings[] = {{"\xff\xfe\0\0"sv, "UTF-32LE"},
                                           {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                           {"\xff\xfe"sv, "UTF-16LE"},
                                           {"\xfe\xff"sv, "UTF-16BE"}};

bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

std::string converted(std::string wide, const char* encoding, const std::string& name) {
  iconv_t opened = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(opened) == -1) os::throw_system_error("cannot read " + name);
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, ::iconv_close);

  std::string text(wide.size() * 3 / 2, '\0');
  char* input = wide.data();
  char* output = text.data();
  std::size_t unread = wide.size();
  std::size_t room = text.size();
  ::iconv(converter.get(), &input, &unread, &output, &room);
  text.resize(text.size() - room);
  if (unread == 0) return text;
  throw InputError(concat(name, ':', place_in(text, text.size()), ": is not valid ", encoding));
}

void unify_line_endings(std::string& text) {
  std::size_t kept = 0;
  char previous = '\0';
  for (const char byte : text) {
    if (byte != '\n' || previous != '\r') text[kept++] = byte == '\r' ? '\n' : byte;
    previous = byte;
  }
  text.resize(kept);
}

void check_utf8(std::string_view text, const std::string& name) {
  for (std::size_t at = 0; at < text.size();) {
    if (text[at] == '\0') {
      throw InputError(concat(name, ':', place_in(text, at),
                              ": holds a zero byte, so it is not UTF-8 text; convert it, or if it "
                              "holds tokens, set data.format = \"uint16\""));
    }
    const std::size_t length = first_character(text.substr(at)).size();
    if (length == 0) {
      throw InputError(concat(name, ':', place_in(text, at), ": the byte 0x", std::hex,
                              text[at] & 0xff,
                              " is not valid UTF-8; convert the file, as with "
                              "iconv -f WINDOWS-1252 -t UTF-8"));
    }
    at += length;
  }
}

}  // namespace

const WideEncoding* wide_encoding_of(std::string_view text) {
  for (const WideEncoding& wide : wide_encodings) {
    if (text.starts_with(wide.mark)) return &wide;
  }
  return nullptr;
}

std::string_view first_character(std::string_view text) {
  if (text.empty()) return {};
  const auto lead = static_cast<std::uint8_t>(text.front());
  if (lead < 0x80) return text.substr(0, 1);
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return {};

  char32_t code = lead & (0x7f >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if (!is_continuation(byte)) return {};
    code = code << 6 | (byte & 0x3f);
  }
  constexpr char32_t lowest_by_length[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < lowest_by_length[length] || code > 0x10ffff || is_surrogate) return {};
  return text.substr(0, length);
}

std::string repaired(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    valid += character.empty() ? "\ufffd" : character;
    text.remove_prefix(std::max<std::size_t>(character.size(), 1));
  }
  return valid;
}

std::string place_in(std::string_view text, std::size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  return concat(std::ranges::count(before, '\n') + 1, ':',
                std::ssize(line) - std::ranges::count_if(line, is_continuation) + 1);
}

std::string read_text(const std::filesystem::path& file) {
  const std::string name = printable(file.string());
  // Each process of a job reads it again, which a pipe would not survive.
  if (std::error_code ignored; std::filesystem::is_other(file, ignored)) {
    throw InputError(name + ": cannot be read: it is not a regular file");
  }
  std::string text = os::read_input(file, largest_file_bytes);
  if (text.starts_with("\x1f\x8b")) throw InputError(name + ": is compressed; run gunzip on it");
  if (const WideEncoding* wide = wide_encoding_of(text)) {
    text = converted(std::move(text), wide->name, name);
  }
  constexpr std::string_view mark = "\ufeff";
  while (text.starts_with(mark)) text.erase(0, mark.size());
  unify_line_endings(text);
  check_utf8(text, name);
  return text;
}

}  // namespace troupe::data
