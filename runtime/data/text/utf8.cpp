#include "runtime/data/text/utf8.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include <iconv.h>
#include <utf8.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/files.hpp"

namespace troupe::data {
namespace {

using namespace std::string_view_literals;

/// Every process holds a text and its tokens in memory. More than this belongs in token files.
constexpr std::size_t largest_file_bytes = std::size_t{2} << 30;

/// The bytes at the start of `text` that are valid.
std::size_t valid_length(std::string_view text) {
  return utf8::find_invalid(text.begin(), text.end()) - text.begin();
}

template <class Replace>
std::string with_stray_bytes_replaced(std::string_view text, Replace replace) {
  std::string valid;
  for (std::size_t length = 0; (length = valid_length(text)) < text.size();) {
    valid.append(text, 0, length) += replace(text[length]);
    text.remove_prefix(length + 1);
  }
  return valid += text;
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
  const std::size_t at = std::min(valid_length(text), text.find('\0'));
  if (at == text.size()) return;
  if (text[at] == '\0') {
    throw InputError(concat(name, ':', place_in(text, at),
                            ": holds a zero byte, so it is not UTF-8 text; convert it, or if it "
                            "holds tokens, set data.format = \"uint16\""));
  }
  throw InputError(concat(name, ':', place_in(text, at), ": the byte 0x", std::hex, text[at] & 0xff,
                          " is not valid UTF-8; convert the file, as with "
                          "iconv -f WINDOWS-1252 -t UTF-8"));
}

}  // namespace

std::optional<WideDecoder> WideDecoder::for_mark_of(std::string_view text) {
  // UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
  constexpr std::pair<std::string_view, const char*> encodings[] = {{"\xff\xfe\0\0"sv, "UTF-32LE"},
                                                                    {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                                                    {"\xff\xfe"sv, "UTF-16LE"},
                                                                    {"\xfe\xff"sv, "UTF-16BE"}};
  for (const auto& [mark, name] : encodings) {
    if (text.starts_with(mark)) return WideDecoder(mark, name);
  }
  return std::nullopt;
}

WideDecoder::WideDecoder(std::string_view mark, const char* name) : mark_(mark), name_(name) {
  iconv_t opened = ::iconv_open("UTF-8", name);
  if (reinterpret_cast<std::intptr_t>(opened) == -1)
    os::throw_system_error(concat("cannot read ", name));
  converter_.reset(opened, ::iconv_close);
}

bool WideDecoder::decode(std::string_view wide, std::string& text) const {
  text.resize(wide.size() * 3 / 2);
  char* input = const_cast<char*>(wide.data());
  char* output = text.data();
  std::size_t unread = wide.size();
  std::size_t room = text.size();
  ::iconv(converter_.get(), &input, &unread, &output, &room);
  text.resize(text.size() - room);
  return unread == 0;
}

bool is_utf8(std::string_view text) { return valid_length(text) == text.size(); }

std::string_view first_character(std::string_view text) {
  constexpr std::size_t longest = 4;
  if (valid_length(text.substr(0, longest)) == 0) return {};
  const char* end = text.begin();
  utf8::unchecked::next(end);
  return {text.begin(), end};
}

std::string repaired(std::string_view text) {
  return with_stray_bytes_replaced(text, [](char /*byte*/) { return "\ufffd"; });
}

std::string escaped(std::string_view text) {
  return with_stray_bytes_replaced(text,
                                   [](char byte) { return concat("\\x", std::hex, byte & 0xff); });
}

std::string place_in(std::string_view text, std::size_t offset) {
  const std::string_view before = text.substr(0, offset);
  const std::string line = repaired(before.substr(before.rfind('\n') + 1));
  return concat(std::ranges::count(before, '\n') + 1, ':',
                utf8::distance(line.begin(), line.end()) + 1);
}

std::string read_text(const std::filesystem::path& file) {
  const std::string name = printable(file.string());
  // Each process of a job reads it again, which a pipe would not survive.
  if (std::error_code ignored; std::filesystem::is_other(file, ignored)) {
    throw InputError(name + ": cannot be read: it is not a regular file");
  }
  std::string text = os::read_input(file, largest_file_bytes);
  if (text.starts_with("\x1f\x8b")) throw InputError(name + ": is compressed; run gunzip on it");
  if (const auto wide = WideDecoder::for_mark_of(text);
      wide && !wide->decode(std::exchange(text, {}), text)) {
    throw InputError(
        concat(name, ':', place_in(text, text.size()), ": is not valid ", wide->name()));
  }
  constexpr std::string_view mark = "\ufeff";
  while (text.starts_with(mark)) text.erase(0, mark.size());
  unify_line_endings(text);
  check_utf8(text, name);
  return text;
}

}  // namespace troupe::data
