#include "runtime/data/records/cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

namespace troupe::data::records {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view no_break_space = "\u00a0";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

std::string_view take_digits(std::string_view& text) {
  std::size_t count = 0;
  while (count < text.size() && is_digit(text[count])) ++count;
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

/// Inlined, it compares a byte or two in place of calling `memcmp`, many times for each cell.
[[gnu::always_inline]] inline bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// FNV-1a.
std::uint64_t hashed(std::uint64_t hash, std::string_view text) {
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  while (take(text, " ") || take(text, "\t") || take(text, no_break_space)) {
  }
  while (text.ends_with(' ') || text.ends_with('\t') || text.ends_with(no_break_space)) {
    text.remove_suffix(text.ends_with(no_break_space) ? no_break_space.size() : 1);
  }
  return text;
}

bool equal_in_any_case(std::string_view left, std::string_view right) {
  const auto lower = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
  };
  return std::ranges::equal(left, right, {}, lower, lower);
}

std::optional<float> plain_number(std::string_view text) {
  if (!text.starts_with("+-")) take(text, "+");
  // By way of a double, as NumPy and pandas read it; and what is too small for a float becomes 0.
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  const bool fits = std::abs(value) <= std::numeric_limits<float>::max();
  if (error != std::errc() || end != text.end() || !fits) return std::nullopt;
  return static_cast<float>(value);
}

std::optional<float> number_with(char decimal, std::string_view text) {
  std::string plain;
  if (take(text, "-") || take(text, "\u2212")) {
    plain = "-";
  } else {
    take(text, "+");
  }
  const std::string_view first = take_digits(text);
  plain += first;
  if (first.empty() && !text.starts_with(decimal)) return std::nullopt;
  if (!first.empty() && first.size() <= 3 && first.front() != '0') {
    for (const std::string_view gap :
         {decimal == '.' ? ","sv : "."sv, " "sv, no_break_space, "\u202f"sv, "'"sv, "\u2019"sv}) {
      if (!text.starts_with(gap)) continue;
      while (take(text, gap)) {
        const std::string_view group = take_digits(text);
        if (group.size() != 3) return std::nullopt;
        plain += group;
      }
      break;
    }
  }
  if (take(text, {&decimal, 1})) plain += '.';
  if (text.find_first_of(".,") != text.npos) return std::nullopt;
  return plain_number(plain += text);
}

bool is_number(std::string_view text) { return number_with('.', text) || number_with(',', text); }

std::optional<float> truth_value(std::string_view text) {
  if (equal_in_any_case(text, "true")) return 1;
  return equal_in_any_case(text, "false") ? std::optional<float>(0) : std::nullopt;
}

bool is_missing_number(std::string_view text) {
  constexpr std::array words = {"NA"sv,   "N/A"sv,  "#N/A"sv, "<NA>"sv, "NaN"sv,
                                "-NaN"sv, "null"sv, "None"sv, "\\N"sv};
  return std::ranges::any_of(words, [&](auto word) { return equal_in_any_case(word, text); });
}

bool is_among(const std::vector<std::string>& labels, std::string_view text) {
  const auto value_of = [](std::string_view spelling) {
    std::string plain(spelling);
    std::ranges::replace(plain, ',', '.');
    // Not as a float, which would take long neighbouring numbers for one.
    double value = NAN;
    const char* end = plain.data() + plain.size();
    return std::from_chars(plain.data(), end, value).ptr == end ? value : NAN;
  };
  const double value = value_of(text);
  return std::ranges::any_of(labels, [&](const std::string& label) {
    return equal_in_any_case(trimmed(label), text) ||
           (!std::isnan(value) && value == value_of(label));
  });
}

KeyMaker::KeyMaker(std::size_t index)
    : salted_(hashed(0xcbf29ce484222325, std::to_string(index + 1) + ':')) {}

std::uint64_t KeyMaker::operator()(std::string_view text) const {
  // A spreadsheet may have saved 1.5 as 1,5, and pandas 3 as 3.0.
  std::string_view rest = text;
  take(rest, "-");
  const bool has_digits = !take_digits(rest).empty();
  const std::string_view whole = text.substr(0, text.size() - rest.size());
  const bool has_mark = has_digits && (take(rest, ".") || take(rest, ","));
  const std::string_view fraction = has_mark ? take_digits(rest) : "";

  const bool is_decimal = !fraction.empty() && rest.empty();
  std::uint64_t key = hashed(salted_, is_decimal ? whole : text);
  if (is_decimal && fraction != "0") key = hashed(hashed(key, "."), fraction);
  return std::max<std::uint64_t>(key, 1);
}

}  // namespace troupe::data::records
