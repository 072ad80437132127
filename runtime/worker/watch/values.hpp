#pragma once

// Tensors as text. A number is the shortest that reads back as the same value.

#include <string>

#include <troupe/tensors.hpp>

#include "messages/state.hpp"

namespace troupe::watch {

/// A copy of a tensor on the host, which later layers cannot change.
class Values {
 public:
  /// Keys are unsigned, though LibTorch holds them as int64.
  enum class Meaning { numbers, keys };

  explicit Values(const at::Tensor& tensor, Meaning meaning = Meaning::numbers);

  /// How many values each index of the first axis has.
  std::int64_t width() const { return width_; }
  void append_row(std::string& text, std::int64_t row, char separator) const {
    append(text, row * width_, width_, separator);
  }
  void append_all(std::string& text) const { append(text, 0, values_.numel(), ','); }
  /// Its shape, its first values and, if there are more, their range and mean.
  Reading fetched(Step step, const std::string& label) const;

 private:
  void append(std::string& text, std::int64_t first, std::int64_t count, char separator) const;

  at::Tensor values_;  ///< contiguous: float32, float64 or int64
  Meaning meaning_;
  std::int64_t width_;
};

/// "NaN" or "an infinity" if the tensor holds one, and otherwise empty.
std::string first_fault_in(const at::Tensor& tensor);

/// Row `row` of a field of zero-padded text, made printable.
std::string text_in(const at::Tensor& field, std::int64_t row);

}  // namespace troupe::watch
