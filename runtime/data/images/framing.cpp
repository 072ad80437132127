#include "runtime/data/images/framing.hpp"

#include <algorithm>
#include <cmath>

#include "messages/text.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::data::images {
namespace {

Size size_in(const job::Job& job) {
  const std::vector<std::int64_t>& sides = job.data.size;
  if (sides.empty() || sides.size() > 2) {
    throw job.error_at("data.size", "must be one side, or [height, width]");
  }
  return {sides.front(), sides.back()};
}

std::vector<double> per_channel(const job::Job& job, const std::string& key,
                                std::vector<double> values, double otherwise) {
  const std::int64_t channels = job.data.channels;
  if (values.size() > 1 && std::ssize(values) != channels) {
    throw job.error_at(key, concat("has ", values.size(), " values, but data.channels is ",
                                   channels, "; give one value, or one for each channel"));
  }
  const double first = values.empty() ? otherwise : values.front();
  values.resize(channels, first);
  return values;
}

/// A half goes to the even number, as in torchvision.
std::int64_t half_of(std::int64_t margin) { return std::lrint(static_cast<double>(margin) / 2); }

}  // namespace

Framing::Framing(const job::Job& job)
    : seed_(job.seed),
      size_(size_in(job)),
      crops_at_random_(job.data.crop == job::Crop::random),
      flips_(job.data.flip) {
  if (job.data.channels == 2) throw job.error_at("data.channels", "must be 1 or 3, not 2");
  const std::int64_t side = std::min(size_.height, size_.width);
  // A random crop needs room to move. For 224, this is the customary 256.
  shorter_side_ = job.data.resize.value_or(crops_at_random_ ? side + (side + 6) / 7 : side);
  if (shorter_side_ < side) {
    throw job.error_at("data.resize",
                       concat("must be at least data.size (", side, "), not ", shorter_side_));
  }
  const std::vector<double> means = per_channel(job, "data.mean", job.data.mean, 0);
  const std::vector<double> deviations = per_channel(job, "data.std", job.data.deviation, 1);
  for (std::size_t channel = 0; channel < means.size(); ++channel) {
    if (means[channel] > 1) {
      throw job.error_at("data.mean", concat("applies to pixels from 0 to 1, so it cannot be ",
                                             means[channel], "; divide it and data.std by 255"));
    }
    const float mean = means_.emplace_back(static_cast<float>(means[channel]));
    const float deviation = deviations_.emplace_back(static_cast<float>(deviations[channel]));
    float level = 0;
    for (float& value : values_.emplace_back()) value = (level++ / 255 - mean) / deviation;
  }
}

Size Framing::resized(Size upright) const {
  const auto scaled = [&](std::int64_t to, std::int64_t from) {
    return Size{upright.height * to / from, upright.width * to / from};
  };
  Size size = scaled(shorter_side_, std::min(upright.height, upright.width));
  // A sample that is not square may need more.
  if (size.height < size_.height) size = scaled(size_.height, upright.height);
  if (size.width < size_.width) size = scaled(size_.width, upright.width);
  if (size.height > most_pixels / size.width) {
    throw InputError(concat("would be resized from ", upright.width, " x ", upright.height, " to ",
                            size.width, " x ", size.height,
                            " pixels, which is more than the limit of ", most_pixels));
  }
  return size;
}

Frame Framing::frame(Size upright, std::optional<Turn> turn) const {
  const Size size = resized(upright);
  const Size margin{size.height - size_.height, size.width - size_.width};
  Frame frame{size, half_of(margin.height), half_of(margin.width)};
  if (!turn) return frame;

  const auto draw = [&](const char* purpose, std::uint64_t choices) {
    const std::string key = concat(purpose, ' ', seed_, ' ', turn->epoch, ' ', turn->index);
    return static_cast<std::int64_t>(plan::hash_of(key) % choices);
  };
  if (crops_at_random_) {
    frame.top = draw("top", margin.height + 1);
    frame.left = draw("left", margin.width + 1);
  }
  frame.is_flipped = flips_ && draw("flip", 2) == 1;
  return frame;
}

}  // namespace troupe::data::images
