#pragma once

// What the text of one value means.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::data::records {

/// Without the spaces, tabs and no-break spaces around it.
std::string_view trimmed(std::string_view text);

bool equal_in_any_case(std::string_view left, std::string_view right);

/// A number as programs write it, which is finite as a float.
std::optional<float> plain_number(std::string_view text);

/// A number as people write it, with this decimal mark. Its thousands may be set apart.
std::optional<float> number_with(char decimal, std::string_view text);

/// With either mark.
bool is_number(std::string_view text);

/// 1 for "true" and 0 for "false", in any case.
std::optional<float> truth_value(std::string_view text);

/// Whether it is one of the words that programs write for a number that they lack.
bool is_missing_number(std::string_view text);

/// Whether it is among `labels`, in any case or as another spelling of the same number.
bool is_among(const std::vector<std::string>& labels, std::string_view text);

/// Turns the values of one categorical column into keys. docs/data.md gives the function: saved
/// tables depend on it, so it must never change.
class KeyMaker {
 public:
  /// By the column's place in `data.sparse`, from 0.
  explicit KeyMaker(std::size_t index);

  std::uint64_t operator()(std::string_view text) const;

 private:
  std::uint64_t salted_;
};

}  // namespace troupe::data::records
