#include <algorithm>
#include <map>

#include "messages/text.hpp"
#include "runtime/data/records/cells.hpp"
#include "runtime/data/records/csv_layout.hpp"
#include "runtime/data/records/csv_row.hpp"
#include "runtime/data/text/utf8.hpp"
#include "runtime/job/suggest.hpp"

namespace troupe::data::records {
namespace {

bool is_text(std::string_view cell) { return cell.find('\0') == cell.npos && is_utf8(cell); }

class CsvParser {
 public:
  CsvParser(const job::Job& job, const Input& input)
      : data_(job.data),
        keeps_empty_rows_(job.train.infer && data_.label.empty()),
        rules_(job),
        layout_(layout_of(data_, input)),
        uses_(uses_of(data_)),
        row_(layout_.separator, data_.comment),
        missing_keys_(data_.sparse.size()) {
    for (std::size_t index = 0; index < data_.sparse.size(); ++index) makers_.emplace_back(index);
    for (const std::string& word : data_.missing) {
      if (const auto value = plain_number(trimmed(word))) missing_numbers_.push_back(*value);
      for (std::size_t index = 0; index < makers_.size(); ++index) {
        missing_keys_[index].push_back(makers_[index](trimmed(word)));
      }
    }
    for (const std::string& name : data_.classes) classes_.emplace(trimmed(name), classes_.size());
  }

  bool operator()(Lines& lines, Record& record) {
    while (lines.number() < layout_.skipped_lines && lines.next()) {
    }
    record.clear(data_.dense.size(), data_.sparse.size());
    for (;;) {
      if (!row_.next(lines)) return false;
      if (row_.is_empty() && !keeps_empty_rows_) {
        ++record.empty_rows_before;
      } else if (!std::ranges::equal(row_.cells(), layout_.header)) {
        break;  // the header may come anywhere, because files get joined
      }
    }
    record.line = row_.line();
    if (row_.is_empty()) return true;
    check_width(lines);
    // The label comes last: where another cell is broken, its words may not be known as classes.
    for (std::size_t turn = 1; turn <= uses_.size(); ++turn) {
      const std::size_t index = (turn - (data_.label.empty() ? 1 : 0)) % uses_.size();
      const std::size_t place = layout_.places[index];
      const std::string fault = store(uses_[index], row_.cells()[place], record);
      if (!fault.empty()) throw error_in(lines, place, fault);
    }
    return true;
  }

 private:
  void check_width(const Lines& lines) const {
    const Cells& cells = row_.cells();
    if (cells.size() == layout_.width) return;
    const bool is_padded =
        cells.size() > layout_.width && cells.size() <= layout_.padded_width &&
        std::ranges::all_of(std::span(cells).subspan(layout_.width), &std::string_view::empty);
    if (is_padded) return;
    const char* model = !layout_.header.empty() ? "the header has "
                        : data_.columns.empty() ? "the others have "
                                                : "data.columns lists ";
    throw error_in(
        lines, std::min(cells.size(), layout_.width),
        concat(
            "the row has ", counted(std::ssize(cells), "column"), ", but ", model, layout_.width,
            cells.size() > layout_.width ? "; a value that holds the separator needs quotes" : ""));
  }

  /// Gives what is wrong with the cell, if anything.
  std::string store(const Use& use, std::string_view cell, Record& record) const {
    const bool is_numeric = holds_numbers(data_, use);
    if (!is_missing(data_, cell) || (use.role == Use::label && is_among(data_.positive, cell))) {
      if (!is_numeric) return store_text(use, cell, record);
      std::optional<float> value = number_in(cell);
      if (!value) value = truth_value(cell);
      // Comparing floats is quick, but would take the neighbours of a long number for it.
      const bool is_listed = value && std::ranges::count(missing_numbers_, *value) > 0 &&
                             is_among(data_.missing, cell);
      if (value && !is_listed) {
        const char* fault = rules_.store(use, *value, record);
        return fault ? concat(quote(cell), ' ', fault, advice_for(use)) : "";
      }
      if (!value && !is_missing_number(cell)) return why_no_number(use, cell);
    }
    return use.role == Use::label ? "the label is missing" : "";
  }

  std::string store_text(const Use& use, std::string_view cell, Record& record) const {
    // In another encoding, the same value would get another key.
    if (!is_text(cell)) {
      return quote(repaired(cell)) +
             " is not valid UTF-8; convert the file, as with iconv -f WINDOWS-1252 -t UTF-8";
    }
    if (use.role == Use::sparse) {
      const std::uint64_t key = makers_[use.index](cell);
      if (std::ranges::count(missing_keys_[use.index], key) == 0)
        record.keys[use.index].push_back(key);
    } else if (use.role == Use::label && !classes_.empty()) {
      const auto found = classes_.find(cell);
      if (found == classes_.end()) {
        return is_missing_number(cell) ? concat("the label is missing; if ", quote(cell),
                                                " is a class, list all in data.classes")
                                       : concat(quote(cell), " is not a class; did you mean ",
                                                quote(job::nearest(cell, data_.classes)), '?');
      }
      record.label = static_cast<float>(found->second);
    } else if (use.role == Use::label) {
      record.label = is_among(data_.positive, cell) ? 1 : 0;
      record.label_text = cell;
    } else if (cell.size() > longest_id_bytes) {
      return concat("the id is longer than the limit of ", longest_id_bytes, " bytes");
    } else {
      record.id = cell;
    }
    return "";
  }

  std::optional<float> number_in(std::string_view cell) const {
    // Semicolons are the separator where a point sets thousands apart.
    const bool trusts_points =
        layout_.decimal == '.' || (layout_.decimal == 0 && layout_.separator != ';');
    if (trusts_points || cell.find('.') == cell.npos) {
      if (const auto value = plain_number(cell)) return value;
    }
    if (layout_.decimal != 0) return number_with(layout_.decimal, cell);
    const auto with_point = number_with('.', cell);
    const auto with_comma = number_with(',', cell);
    if (with_point && with_comma && with_point != with_comma) return std::nullopt;
    return with_point ? with_point : with_comma;
  }

  std::string why_no_number(const Use& use, std::string_view cell) const {
    if (!is_number(cell)) {
      return concat(quote(repaired(cell)), " is not a number, or not a finite one",
                    use.role == Use::label
                        ? advice_for(use)
                        : "; if it stands for a missing value, list it in data.missing");
    }
    if (layout_.decimal == 0) {
      return concat(quote(cell), " may be ", *number_with('.', cell), " or ",
                    *number_with(',', cell), R"(; set data.decimal to "." or ",")");
    }
    return concat(quote(cell), " does not have the decimal mark '", layout_.decimal, "' that ",
                  data_.decimal.empty() ? "earlier numbers have" : "data.decimal gives");
  }

  static const char* advice_for(const Use& use) {
    return use.role == Use::label
               ? "; list the labels that count as 1 in data.positive, or all in data.classes"
               : "";
  }

  InputError error_in(const Lines& lines, std::size_t place, const std::string& cause) const {
    const auto& names = layout_.header.empty() ? data_.columns : layout_.header;
    const std::string name = place < names.size() ? " (" + quote(names[place]) + ')' : "";
    return lines.error(row_.line(), concat("column ", place + 1, name, ": ", cause));
  }

  const job::Data& data_;
  bool keeps_empty_rows_;  ///< otherwise they are a spreadsheet's padding
  Rules rules_;
  CsvLayout layout_;
  std::vector<Use> uses_;
  std::vector<KeyMaker> makers_;
  RowReader row_;
  // `data.missing`, whatever the spelling.
  std::vector<float> missing_numbers_;
  std::vector<std::vector<std::uint64_t>> missing_keys_;  ///< by `data.sparse`
  std::map<std::string, std::size_t, std::less<>> classes_;
};

}  // namespace

Parser csv_parser(const job::Job& job, const Input& input) { return CsvParser(job, input); }

}  // namespace troupe::data::records
