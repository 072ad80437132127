#include "messages/text.hpp"

namespace troupe {

std::string printable(std::string_view text) {
  constexpr std::string_view hex_digits = "0123456789abcdef";
  std::string out;
  for (const char character : text) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte < 0x20 || byte == 0x7f) {
      out += {'\\', 'x', hex_digits[byte / 16], hex_digits[byte % 16]};
    } else {
      out += character;
    }
  }
  return out;
}

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 200;
  return concat('\'', printable(text.substr(0, longest)), text.size() > longest ? "...'" : "'");
}

std::string counted(long long count, std::string_view noun) {
  return concat(count, ' ', noun, count == 1 ? "" : "s");
}

}  // namespace troupe
