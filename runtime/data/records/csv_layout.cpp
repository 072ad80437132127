#include "runtime/data/records/csv_layout.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "messages/text.hpp"
#include "runtime/data/records/cells.hpp"
#include "runtime/data/records/csv_row.hpp"
#include "runtime/job/suggest.hpp"

namespace troupe::data::records {
namespace {

constexpr std::size_t sample_lines = 500;
constexpr std::size_t sample_bytes = 1 << 20;
constexpr std::size_t most_title_rows = 20;

using Names = std::vector<std::string>;

/// The first lines of a file that hold anything.
struct Sample {
  std::string text = "\n";            // so that it is not taken for gzip or UTF-16 in its turn
  std::vector<std::int64_t> numbers;  ///< in the file, of each line of `text` after that
  char separator = 0;                 ///< if a first line such as Excel's "sep=;" names it
};

Sample sample_of(const job::Data& data, const Input& input) {
  Sample sample;
  Lines lines(input);
  bool is_in_quotes = false;
  while (sample.numbers.size() < sample_lines &&
         (sample.text.size() < sample_bytes || sample.numbers.size() < 3)) {
    const auto line = lines.next();
    if (!line) break;
    if (lines.number() == 1 && line->size() == 5 && line->starts_with("sep=")) {
      sample.separator = line->back();
    } else if ((is_in_quotes || !trimmed(*line).empty()) && !is_comment(*line, data.comment)) {
      is_in_quotes ^= std::ranges::count(*line, '"') % 2 == 1;
      sample.text.append(*line) += '\n';
      sample.numbers.push_back(lines.number());
    }
  }
  std::ranges::replace(sample.text, '\0', '?');
  return sample;
}

struct Row {
  std::int64_t line;
  Names cells;

  /// Without the empty cells at its end.
  std::size_t filled() const {
    std::size_t count = cells.size();
    while (count > 0 && cells[count - 1].empty()) --count;
    return count;
  }
};

/// Rows with broken quotes are left out: the parser names them when it gets there.
std::vector<Row> rows_of(const Sample& sample, char separator) {
  std::vector<Row> rows;
  Lines lines(Input::of_text(sample.text));
  RowReader reader(separator, "");
  for (std::size_t attempt = 0; attempt < sample.numbers.size(); ++attempt) {
    try {
      if (!reader.next(lines)) break;
      if (reader.is_empty()) continue;
      const Cells& cells = reader.cells();
      rows.push_back({sample.numbers.at(reader.line() - 2), {cells.begin(), cells.end()}});
    } catch (const InputError&) {
      continue;
    }
  }
  return rows;
}

/// Finds columns by name: as it is spelled if possible, or else in any case.
class Index {
 public:
  explicit Index(const Names& names) : names_(names) {
    for (std::size_t place = 0; place < names.size(); ++place) {
      places_.emplace(folded(names[place]), place);
    }
  }

  std::vector<std::size_t> find(const std::string& name) const {
    std::vector<std::size_t> exact;
    std::vector<std::size_t> loose;
    for (auto [entry, end] = places_.equal_range(folded(name)); entry != end; ++entry) {
      (names_[entry->second] == name ? exact : loose).push_back(entry->second);
    }
    return exact.empty() ? loose : exact;
  }

 private:
  static std::string folded(std::string_view name) {
    std::string text(trimmed(name));
    for (char& letter : text) {
      if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    }
    return text;
  }

  const Names& names_;
  std::multimap<std::string, std::size_t> places_;
};

/// What the sample looks like under one separator.
class Reading {
 public:
  Reading(const job::Data& data, const Input& input, const Sample& sample, char separator)
      : data_(data), input_(input), uses_(uses_of(data)), rows_(rows_of(sample, separator)) {
    layout_.separator = separator;
    layout_.skipped_lines = sample.separator ? 1 : 0;
    std::map<std::size_t, std::size_t> widths;
    for (const Row& row : rows_) {
      if (++widths[row.cells.size()] >= widths[usual_width_]) usual_width_ = row.cells.size();
    }
    if (usual_width_ > 1) regular_rows_ = widths[usual_width_];
    try {
      lay_out();
    } catch (const InputError& error) {
      error_ = error.what();
    }
  }

  /// The right separator is the one under which most rows are as the job describes them.
  auto merit() const { return std::tuple(fitting_rows_, regular_rows_, usual_width_); }
  bool fits_any() const { return fitting_rows_ > 0 && usual_width_ > 1; }
  char separator() const { return layout_.separator; }

  CsvLayout layout() const {
    if (!error_.empty()) throw InputError(error_);
    return layout_;
  }

 private:
  void lay_out() {
    if (rows_.empty()) {
      // A file may be empty. If its quotes are broken instead, the parser will say so.
      layout_.places.resize(uses_.size());
      return;
    }
    std::optional<std::size_t> header = find_named_header();
    if (header) {
      place_uses(rows_[*header].cells, rows_[*header]);
    } else {
      place_uses(data_.columns, likeliest_header());
    }
    const std::size_t needed = *std::ranges::max_element(layout_.places) + 1;
    layout_.width = header                   ? std::max(needed, rows_[*header].filled())
                    : !data_.columns.empty() ? data_.columns.size()
                                             : std::max(needed, usual_width_);
    layout_.padded_width = std::max(layout_.width, usual_width_);

    if (!header) refuse_numbered_header();
    if (!header) header = find_other_header();
    std::size_t first = header.value_or(0);
    while (!header && first + 1 < rows_.size() && is_title(first)) ++first;
    if (first > 0 || header) layout_.skipped_lines = rows_[first].line - 1;
    if (header) {
      layout_.header = rows_[first].cells;
      layout_.padded_width = std::max(layout_.padded_width, layout_.header.size());
    }
    for (std::size_t row = first; row < rows_.size(); ++row) {
      fitting_rows_ += row == header || fits(rows_[row]) ? 1 : 0;
    }
    layout_.decimal = data_.decimal.empty() ? shown_decimal(first) : data_.decimal.front();
  }

  std::size_t title_rows() const { return std::min(rows_.size(), most_title_rows + 1); }

  /// How many of the names that are not numbers it has, and how many there are.
  std::pair<std::size_t, std::size_t> names_in(const Row& row) const {
    const Index index(row.cells);
    std::pair<std::size_t, std::size_t> counts;
    for (const Use& use : uses_) {
      if (place_named(use.name)) continue;
      counts.first += index.find(use.name).empty() ? 0 : 1;
      ++counts.second;
    }
    return counts;
  }

  const Row& likeliest_header() const {
    const auto merit = [&](const Row& row) {
      return std::pair(names_in(row).first, row.cells.size() == usual_width_ && row.filled() > 1);
    };
    return *std::ranges::max_element(std::span(rows_).first(title_rows()), {}, merit);
  }

  /// The row that has the names that the job uses.
  std::optional<std::size_t> find_named_header() const {
    if (data_.header == false) return std::nullopt;
    const Row& row = likeliest_header();
    const auto [found, wanted] = names_in(row);
    if (wanted == 0 || (found < wanted && !data_.columns.empty())) return std::nullopt;
    return &row - rows_.data();
  }

  void place_uses(const Names& names, const Row& row) {
    const Index index(names);
    const bool is_header = &names == &row.cells;
    // A name that is not there says more than a number that is out of range.
    for (const Use& use : uses_) {
      const std::vector<std::size_t> found = index.find(use.name);
      if (found.size() > 1) {
        fail(row, "column ", found[1] + 1, ": has the name ", quote(use.name), ", as column ",
             found[0] + 1, " has; give its number in ", use.key());
      }
      const auto place = found.empty() ? place_named(use.name) : found.front();
      if (!place) fail_for_lack_of(use, names, row);
      layout_.places.push_back(*place);
    }
    const std::size_t width = names.empty() ? usual_width_ : names.size();
    for (std::size_t use = 0; use < uses_.size(); ++use) {
      if (layout_.places[use] < width) continue;
      fail(row, uses_[use].key(), " names column ", uses_[use].name, ", but ",
           is_header || names.empty() ? "the rows have " : "data.columns lists ", width);
    }
  }

  [[noreturn]] void fail_for_lack_of(const Use& use, const Names& names, const Row& row) const {
    const std::string lack = concat(use.key(), " names ", quote(use.name), ", but ");
    const bool is_header = &names == &row.cells;
    if (names.empty() || (is_header && names_in(row).first == 0)) {
      fail(row, lack, "no header has that column; if the file has no header, list its columns ",
           "in data.columns, or number them from 1");
    }
    fail(row, lack, is_header ? "the header" : "data.columns", " has no such column; did you mean ",
         quote(job::nearest(use.name, names)), '?',
         use.role == Use::id ? R"( With data.id = "", rows are numbered instead)" : "");
  }

  /// pandas names columns 0, 1, 2 if nobody else has, and those could as well be values.
  void refuse_numbered_header() const {
    const Row& row = rows_.front();
    const auto names = std::span(row.cells).subspan(row.cells.front().empty() ? 1 : 0);
    if (data_.header || names.size() < 3) return;
    for (std::size_t place = 0; place < names.size(); ++place) {
      if (names[place] != std::to_string(place)) return;
    }
    fail(row,
         "column 1: 0, 1, 2 may be values or the header that pandas writes; set data.header to ",
         "true or false. Either way, the job's numbers count columns from 1");
  }

  /// A header whose names the job does not use. It comes before any row of data.
  std::optional<std::size_t> find_other_header() const {
    if (data_.header == false) return std::nullopt;
    for (std::size_t index = 0; index < title_rows(); ++index) {
      const Row& row = rows_[index];
      if (row.cells.size() < layout_.width && is_title(index)) continue;
      if (row.filled() == 1 && layout_.width > 1 && is_title(index)) continue;
      return data_.header == true || is_header(index) ? std::optional(index) : std::nullopt;
    }
    return std::nullopt;
  }

  bool is_header(std::size_t index) const {
    const Row& row = rows_[index];
    if (row.cells.size() < layout_.width || std::ranges::any_of(row.cells, is_number)) return false;
    if (!fits(row)) return true;
    if (!data_.classes.empty() && !data_.label.empty()) return !has_known_label(index);
    if (has_known_label(index) || index + 1 == rows_.size()) return false;
    if (std::ranges::any_of(uses_, [&](const Use& use) { return holds_numbers(data_, use); })) {
      return false;
    }
    fail(row, "column ", layout_.places.front() + 1, ": ", quote(row.cells[layout_.places.front()]),
         " may be a name or a value; set data.header to true or false");
  }

  /// Whether the first column in use, which is the label if there is one, holds what others do.
  bool has_known_label(std::size_t index) const {
    const std::size_t place = layout_.places.front();
    const auto label_of = [&](const Row& row) {
      return place < row.cells.size() ? std::string_view(row.cells[place]) : "";
    };
    const std::string_view label = label_of(rows_[index]);
    return !label.empty() && (is_among(data_.positive, label) || is_among(data_.classes, label) ||
                              std::ranges::count(rows_, label, label_of) > 1);
  }

  /// Words, and fewer cells than a row has, which a spreadsheet may have padded. A row of data that
  /// is cut short must not pass for one.
  bool is_title(std::size_t index) const {
    const Row& row = rows_[index];
    if (index >= most_title_rows || layout_.width == 1 || has_known_label(index)) return false;
    if (row.cells.size() >= layout_.width && row.filled() > 1) return false;
    for (std::size_t use = 0; use < uses_.size(); ++use) {
      const std::size_t place = layout_.places[use];
      if (holds_numbers(data_, uses_[use]) && place < row.cells.size() &&
          is_number(row.cells[place])) {
        return false;
      }
    }
    return !is_number(row.cells.front());
  }

  bool fits(const Row& row) const {
    if (row.cells.size() < layout_.width || row.filled() > layout_.width) return false;
    for (std::size_t use = 0; use < uses_.size(); ++use) {
      const std::string& cell = row.cells[layout_.places[use]];
      if (holds_numbers(data_, uses_[use]) && !is_number(cell) && !is_missing(data_, cell) &&
          !is_missing_number(cell) && !truth_value(cell)) {
        return false;
      }
    }
    return true;
  }

  /// By the first number that can be read in only one way.
  char shown_decimal(std::size_t first) const {
    for (const Row& row : std::span(rows_).subspan(first)) {
      for (std::size_t use = 0; use < uses_.size() && row.cells.size() >= layout_.width; ++use) {
        const std::string& cell = row.cells[layout_.places[use]];
        if (!holds_numbers(data_, uses_[use]) || is_missing(data_, cell)) continue;
        const bool has_point = number_with('.', cell).has_value();
        if (has_point != number_with(',', cell).has_value()) return has_point ? '.' : ',';
      }
    }
    return 0;
  }

  template <class... Parts>
  [[noreturn]] void fail(const Row& row, const Parts&... cause) const {
    throw InputError(concat(input_.name, ':', row.line, ": ", cause...));
  }

  const job::Data& data_;
  const Input& input_;
  std::vector<Use> uses_;
  std::vector<Row> rows_;
  std::size_t usual_width_ = 0;
  std::size_t regular_rows_ = 0;
  std::size_t fitting_rows_ = 0;
  CsvLayout layout_;
  std::string error_;
};

}  // namespace

CsvLayout layout_of(const job::Data& data, const Input& input) {
  const Sample sample = sample_of(data, input);
  if (const char given = data.separator.empty() ? sample.separator : data.separator.front()) {
    return Reading(data, input, sample, given).layout();
  }
  std::vector<Reading> readings;
  for (const char separator : {',', '\t', ';', '|'}) {
    if (separator != ',' && sample.text.find(separator) == std::string::npos) continue;
    readings.emplace_back(data, input, sample, separator);
  }
  const Reading& best = *std::ranges::max_element(readings, {}, &Reading::merit);
  for (const Reading& other : readings) {
    if (&other == &best || !best.fits_any() || other.merit() != best.merit()) continue;
    throw InputError(concat(input.name, ':', sample.numbers.front(), ": column 1: may end at ",
                            quote(std::string(1, best.separator())), " or at ",
                            quote(std::string(1, other.separator())), "; set data.separator"));
  }
  return best.layout();
}

bool holds_numbers(const job::Data& data, const Use& use) {
  return use.role == Use::dense || use.role == Use::weight ||
         (use.role == Use::label && data.positive.empty() && data.classes.empty());
}

bool is_missing(const job::Data& data, std::string_view cell) {
  return cell.empty() || std::ranges::any_of(data.missing, [&](const std::string& word) {
           return trimmed(word) == cell;
         });
}

}  // namespace troupe::data::records
