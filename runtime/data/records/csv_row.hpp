#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/data/records/lines.hpp"

namespace troupe::data::records {

using Cells = std::vector<std::string_view>;

/// Whether a line is a comment, given `data.comment`.
bool is_comment(std::string_view line, std::string_view comment);

/// Splits CSV into rows of cells, as RFC 4180 does, and trims each cell.
class RowReader {
 public:
  /// With a space as the separator, any run of spaces is one.
  RowReader(char separator, std::string comment);

  /// Reads on to the next row, past blank lines. Throws `InputError` if its quotes are broken.
  bool next(Lines& lines);

  /// They last until the next call, of this or of `lines`.
  const Cells& cells() const { return cells_; }
  /// Whether the row is nothing but separators and quotes.
  bool is_empty() const;
  /// On which the row starts.
  std::int64_t line() const { return line_; }

 private:
  void split(std::string_view rest, Lines& lines);
  /// Adds the cell that opens with a quote at the start of `rest`, and gives what follows it.
  std::string_view take_quoted(std::string_view rest, Lines& lines);
  std::string_view without_padding(std::string_view rest) const;

  char separator_;
  std::string comment_;
  std::int64_t line_ = 0;
  Cells cells_;
  // Of a row with quotes: all its cells, end to end, and where each ends.
  std::string text_;
  std::vector<std::size_t> ends_;
};

}  // namespace troupe::data::records
