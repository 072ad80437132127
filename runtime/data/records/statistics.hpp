#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "runtime/data/records/record.hpp"

namespace troupe::data::records {

/// The mean and the deviation of a run of values, by Welford's method.
class Moments {
 public:
  void add(double value) {
    const double step = value - mean_;
    mean_ += step / static_cast<double>(++count_);
    squares_ += step * (value - mean_);
  }

  double mean() const { return mean_; }
  /// 1 if the values do not vary.
  double deviation() const;

 private:
  std::int64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

/// How records are laid out as samples.
struct Shape {
  std::vector<std::size_t> dense_widths;
  std::vector<Moments> moments;  ///< of each dense value of a sample, over the training set
  std::vector<std::size_t> key_widths;
  std::size_t id_bytes = 1;
  std::vector<double> fills;  ///< what stands for each dense value where it is missing
  std::optional<std::size_t> incomplete_slot;  ///< the first dense one that some record lacks
};

/// Works out the shape from all the records of a job, and refuses those that do not fit together.
class Statistics {
 public:
  explicit Statistics(const job::Job& job);

  void add(const Record& record, const Lines& lines);
  /// Ends the set of files that `key` names. The first is the training set.
  void end_set(const std::string& key);

  /// Leaves all records after so many out of the training set's means.
  void hold_out_after(std::int64_t records) { left_to_train_ = records; }

  Shape shape() const;
  /// The least label, the greatest, and one that is no whole number if there is any.
  const std::array<float, 3>& extreme_labels() const { return extreme_labels_; }
  /// About what may be a slip, such as a slot that is misspelt and so always empty.
  const std::vector<std::string>& notices() const { return notices_; }

 private:
  /// `1 0` is a value of a slot that is one wide, and stands for none in a wider one.
  struct Dense {
    std::size_t width = 0;  ///< 0 until an instance has shown it
    std::size_t fewest = std::numeric_limits<std::size_t>::max();  ///< values in an instance
    bool has_values = false;
    Moments lone;
    std::vector<Moments> wide;
  };

  void add_dense(std::size_t index, const Record& record, const Lines& lines);
  void add_label(const Record& record, const Lines& lines);
  void note_empty_columns();
  void widen(std::size_t& width, std::size_t needed, const Record& record, const Lines& lines);

  const job::Job& job_;
  std::vector<Dense> dense_;
  std::vector<std::size_t> key_widths_;
  std::size_t id_bytes_ = 1;
  std::size_t values_ = 0;  ///< of a sample
  bool is_training_set_ = true;
  std::int64_t left_to_train_ = std::numeric_limits<std::int64_t>::max();
  std::array<float, 3> extreme_labels_{};
  std::vector<std::string> notices_;
  bool has_noted_missing_label_ = false;
  bool has_noted_empty_row_ = false;

  // Of the current set.
  bool has_records_ = false;
  bool has_positives_ = false;
  std::vector<std::string> negative_labels_;  ///< the first few
};

}  // namespace troupe::data::records
