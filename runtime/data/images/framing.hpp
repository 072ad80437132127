#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/data/images/image.hpp"
#include "runtime/job/job.hpp"

namespace troupe::data::images {

/// The part of an upright image that becomes a sample.
struct Frame {
  Size resized;
  std::int64_t top = 0;
  std::int64_t left = 0;
  bool is_flipped = false;
};

/// One of a sample's turns in training.
struct Turn {
  std::int64_t epoch = 0;
  std::int64_t index = 0;
};

/// How a job resizes, crops, flips and normalises its images.
class Framing {
 public:
  /// Throws `InputError` unless the job's keys make sense together.
  explicit Framing(const job::Job& job);

  Size size() const { return size_; }
  std::int64_t channels() const { return std::ssize(values_); }

  /// Without a turn, the centre. Throws `InputError` if resizing takes it past the limit.
  Frame frame(Size upright, std::optional<Turn> turn) const;

  const std::vector<float>& means() const { return means_; }
  const std::vector<float>& deviations() const { return deviations_; }
  /// What each level of a channel becomes.
  const std::array<float, 256>& values(std::int64_t channel) const { return values_[channel]; }

 private:
  Size resized(Size upright) const;

  std::int64_t seed_;
  Size size_;
  std::int64_t shorter_side_ = 0;
  bool crops_at_random_;
  bool flips_;
  std::vector<float> means_;
  std::vector<float> deviations_;
  std::vector<std::array<float, 256>> values_;
};

}  // namespace troupe::data::images
