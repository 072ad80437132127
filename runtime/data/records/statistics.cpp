#include "runtime/data/records/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "messages/text.hpp"
#include "runtime/data/records/cells.hpp"

namespace troupe::data::records {

double Moments::deviation() const {
  const double deviation = count_ > 0 ? std::sqrt(squares_ / static_cast<double>(count_)) : 0;
  return std::isnormal(static_cast<float>(deviation)) ? deviation : 1;
}

Statistics::Statistics(const job::Job& job)
    : job_(job), dense_(job.data.dense.size()), key_widths_(job.data.sparse.size()) {}

void Statistics::add(const Record& record, const Lines& lines) {
  --left_to_train_;
  for (std::size_t index = 0; index < dense_.size(); ++index) add_dense(index, record, lines);
  for (std::size_t index = 0; index < key_widths_.size(); ++index) {
    widen(key_widths_[index], record.keys[index].size(), record, lines);
  }
  id_bytes_ = std::max(id_bytes_, record.id.size());
  has_records_ = true;
  if (record.empty_rows_before > 0 && job_.train.infer &&
      !std::exchange(has_noted_empty_row_, true)) {
    notices_.emplace_back(
        lines
            .error(record.line,
                   "follows an empty row, which has no label and so gets no prediction; "
                   "with data.label = \"\", every row gets one")
            .what());
  }
  add_label(record, lines);
}

void Statistics::add_label(const Record& record, const Lines& lines) {
  constexpr std::size_t shown_labels = 5;
  auto& [least, greatest, fraction] = extreme_labels_;
  least = std::min(least, record.label);
  greatest = std::max(greatest, record.label);
  if (record.label != std::floor(record.label)) fraction = record.label;
  if (record.label == 0 && !record.label_text.empty() && is_missing_number(record.label_text) &&
      !std::exchange(has_noted_missing_label_, true)) {
    notices_.emplace_back(
        lines
            .error(record.line, concat("the label ", quote(record.label_text),
                                       " counts as 0, as data.positive does not list it; if it "
                                       "stands for a missing one, remove such rows"))
            .what());
  }
  has_positives_ |= record.label > 0;
  if (!has_positives_ && !record.label_text.empty() && negative_labels_.size() < shown_labels) {
    std::string label = quote(record.label_text);
    if (std::ranges::count(negative_labels_, label) == 0) {
      negative_labels_.push_back(std::move(label));
    }
  }
}

void Statistics::add_dense(std::size_t index, const Record& record, const Lines& lines) {
  const std::vector<float>& values = record.dense[index];
  Dense& slot = dense_[index];
  slot.fewest = std::min(slot.fewest, values.size());
  slot.has_values |= !values.empty();
  const bool is_trained_on = is_training_set_ && left_to_train_ >= 0;
  if (values.size() == 1 && is_trained_on) slot.lone.add(values.front());
  if (values.empty() || (values.size() == 1 && values.front() == 0)) return;
  if (slot.width != 0 && slot.width != values.size()) {
    throw lines.error(record.line, concat("the dense slot ", quote(job_.data.dense[index]), " has ",
                                          counted(std::ssize(values), "value"), ", but ",
                                          slot.width, " in earlier instances"));
  }
  widen(slot.width, values.size(), record, lines);
  if (slot.width == 1) return;
  slot.wide.resize(slot.width);
  for (std::size_t place = 0; is_trained_on && place < slot.width; ++place) {
    slot.wide[place].add(values[place]);
  }
}

void Statistics::widen(std::size_t& width, std::size_t needed, const Record& record,
                       const Lines& lines) {
  if (needed <= width) return;
  values_ += needed - width;
  width = needed;
  if (values_ <= most_sample_values) return;
  throw lines.error(record.line, concat("with each slot padded to its longest, a sample has more "
                                        "than the limit of ",
                                        most_sample_values, " values"));
}

void Statistics::end_set(const std::string& key) {
  // With one label only, it may be a quiet day. With two, it is a slip such as ">50K" for ">50K.".
  if (!has_positives_ && negative_labels_.size() > 1) {
    throw job_.error_at("data.positive", concat("matches no label of ", key, ", which has ",
                                                join(negative_labels_)));
  }
  const bool may_be_misnamed = job_.data.kind == "slots" && job_.data.dense.empty();
  if (may_be_misnamed && has_records_ && values_ == 0) {
    throw job_.error_at("data.sparse", concat("no instance of ", key, " has any of these slots"));
  }
  if (is_training_set_) note_empty_columns();
  is_training_set_ = has_records_ = has_positives_ = false;
  negative_labels_.clear();
}

void Statistics::note_empty_columns() {
  std::vector<std::string> names;
  for (std::size_t index = 0; index < dense_.size(); ++index) {
    if (!dense_[index].has_values) names.push_back(quote(job_.data.dense[index]));
  }
  for (std::size_t index = 0; index < key_widths_.size(); ++index) {
    if (key_widths_[index] == 0) names.push_back(quote(job_.data.sparse[index]));
  }
  if (!names.empty())
    notices_.push_back("no instance of data.train has a value for " + join(names));
}

Shape Statistics::shape() const {
  Shape shape{.id_bytes = id_bytes_};
  for (const Dense& slot : dense_) {
    shape.dense_widths.push_back(std::max<std::size_t>(slot.width, 1));
    if (!shape.incomplete_slot && slot.fewest < shape.dense_widths.back()) {
      shape.incomplete_slot = shape.dense_widths.size() - 1;
    }
    if (slot.wide.empty()) shape.moments.push_back(slot.lone);
    shape.moments.insert(shape.moments.end(), slot.wide.begin(), slot.wide.end());
  }
  for (const Moments& moments : shape.moments) shape.fills.push_back(moments.mean());
  for (const std::size_t width : key_widths_) {
    shape.key_widths.push_back(std::max<std::size_t>(width, 1));
  }
  return shape;
}

}  // namespace troupe::data::records
