#include "runtime/data/records/csv_row.hpp"

#include <algorithm>
#include <utility>

#include "messages/text.hpp"
#include "runtime/data/records/cells.hpp"
#include "runtime/data/records/record.hpp"

namespace troupe::data::records {

bool is_comment(std::string_view line, std::string_view comment) {
  if (comment.empty()) return false;
  return line.starts_with(comment) ||
         line.substr(std::min(line.find_first_not_of(' '), line.size())).starts_with(comment);
}

RowReader::RowReader(char separator, std::string comment)
    : separator_(separator), comment_(std::move(comment)) {}

bool RowReader::next(Lines& lines) {
  while (const auto line = lines.next()) {
    if (is_comment(*line, comment_)) continue;
    line_ = lines.number();
    split(*line, lines);
    if (!is_empty() || cells_.size() > 1 || !ends_.empty()) return true;
  }
  return false;
}

bool RowReader::is_empty() const { return std::ranges::all_of(cells_, &std::string_view::empty); }

void RowReader::split(std::string_view rest, Lines& lines) {
  cells_.clear();
  text_.clear();
  ends_.clear();
  const bool has_quotes = rest.find('"') != rest.npos;
  for (std::size_t count = 1;; ++count) {
    if (count > most_columns) {
      throw lines.error(line_, concat("has more than the limit of ", most_columns, " columns"));
    }
    rest = without_padding(rest);
    if (rest.starts_with('"')) {
      rest = take_quoted(rest, lines);
    } else {
      const std::string_view cell = rest.substr(0, rest.find(separator_));
      rest.remove_prefix(cell.size());
      if (has_quotes) {
        text_ += cell;
      } else {
        cells_.push_back(trimmed(cell));
      }
    }
    if (has_quotes) ends_.push_back(text_.size());
    if (rest.empty() || (separator_ == ' ' && without_padding(rest).empty())) break;
    rest.remove_prefix(1);
  }
  for (std::size_t begin = 0; const std::size_t end : ends_) {
    cells_.push_back(trimmed(std::string_view(text_).substr(begin, end - begin)));
    begin = end;
  }
}

std::string_view RowReader::take_quoted(std::string_view rest, Lines& lines) {
  const auto error = [&, opening = lines.number()](const auto&... cause) {
    return lines.error(opening, concat("column ", ends_.size() + 1, ": ", cause...));
  };
  rest.remove_prefix(1);
  while (true) {
    const std::size_t end = rest.find('"');
    if (text_.size() + std::min(end, rest.size()) > longest_line_bytes) {
      throw error("the quote that opens here is not closed within the limit of ",
                  longest_line_bytes, " bytes");
    }
    text_ += rest.substr(0, end);
    if (end == rest.npos) {
      const auto more = lines.next();
      if (!more) throw error("the quote that opens here is never closed");
      text_ += '\n';
      rest = *more;
      continue;
    }
    rest.remove_prefix(end + 1);
    if (!rest.starts_with('"')) break;
    text_ += '"';
    rest.remove_prefix(1);
  }
  if (separator_ != ' ') rest = without_padding(rest);
  if (!rest.empty() && rest.front() != separator_) {
    throw error(quote(rest.substr(0, rest.find(separator_))),
                " follows the closing quote; within quotes, a quote is written twice");
  }
  return rest;
}

std::string_view RowReader::without_padding(std::string_view rest) const {
  while (rest.starts_with(' ') || (rest.starts_with('\t') && separator_ != '\t')) {
    rest.remove_prefix(1);
  }
  return rest;
}

}  // namespace troupe::data::records
