#include <algorithm>
#include <future>
#include <type_traits>
#include <utility>

#include <ATen/Parallel.h>
#include <ATen/ops/_upsample_bilinear2d_aa.h>
#include <ATen/ops/from_blob.h>

#include "messages/text.hpp"
#include "runtime/data/built_in.hpp"
#include "runtime/data/dataset_profile.hpp"
#include "runtime/data/images/catalog.hpp"
#include "runtime/data/images/framing.hpp"

namespace troupe::data {
namespace {

using images::Catalog;
using images::Framing;

/// As [channels, height, width]. It is torchvision's own resampling, and may be a view of `image`.
at::Tensor resized(const images::Image& image, images::Size size) {
  const at::Tensor stored =
      at::from_blob(image.pixels.get(), {1, image.size.height, image.size.width, image.channels},
                    at::kByte)
          .permute({0, 3, 1, 2});
  if (size == image.size) return stored[0];
  return at::_upsample_bilinear2d_aa(stored, {size.height, size.width}, /*align_corners=*/false)[0];
}

/// A walk through memory along one axis of a sample.
struct Walk {
  std::int64_t start;
  std::int64_t step;

  /// From `first` on, along an axis of `pixels` that may have to be read backwards.
  static Walk along(const at::Tensor& pixels, int axis, std::int64_t first, bool is_reversed) {
    const std::int64_t stride = pixels.stride(axis);
    return is_reversed ? Walk{(pixels.size(axis) - 1 - first) * stride, -stride}
                       : Walk{first * stride, stride};
  }

  std::int64_t operator[](std::int64_t place) const { return start + place * step; }
};

// Plain loops: they turn, crop, flip and normalise in one pass, and start no team of threads.
template <class Value>
void write_sample(const images::Image& image, const images::Frame& frame, const Framing& framing,
                  Value* sample) {
  const images::Orientation& orientation = image.orientation;
  const images::Size size = framing.size();
  at::Tensor pixels = resized(image, orientation.turned(frame.resized));
  if (orientation.transposes) pixels = pixels.transpose(1, 2);
  const Walk rows = Walk::along(pixels, 1, frame.top, orientation.reverses_rows);
  Walk columns = Walk::along(pixels, 2, frame.left, orientation.reverses_columns);
  if (frame.is_flipped) columns = {columns[size.width - 1], -columns.step};

  for (std::int64_t channel = 0; channel < framing.channels(); ++channel) {
    const std::uint8_t* plane = pixels.const_data_ptr<std::uint8_t>() +
                                (image.channels == 1 ? 0 : channel * pixels.stride(0));
    const auto& values = framing.values(channel);
    for (std::int64_t row = 0; row < size.height; ++row) {
      for (std::int64_t column = 0; column < size.width; ++column) {
        const std::uint8_t level = plane[rows[row] + columns[column]];
        if constexpr (std::is_same_v<Value, float>) {
          *sample++ = values[level];
        } else {
          *sample++ = level;
        }
      }
    }
  }
}

enum class Variation { none, by_epoch };

class ImageSource : public IndexedSource, public Profiled {
 public:
  ImageSource(Catalog catalog, Framing framing, Variation variation, std::int64_t id_bytes,
              const job::Path& folder)
      : catalog_(std::move(catalog)), framing_(std::move(framing)), variation_(variation) {
    images::screen(catalog_);
    const std::string origin = printable(folder.string());
    const images::Size sides = framing_.size();
    fields_ = {{"input", at::kFloat, {framing_.channels(), sides.height, sides.width}, origin},
               {"id", at::kByte, {id_bytes}, origin}};
    fields_.front().pixels = {framing_.means(), framing_.deviations()};
    if (catalog_.targets().empty()) return;
    auto* targets = const_cast<std::int64_t*>(catalog_.targets().data());
    fields_.push_back(
        {"target", at::kLong, {}, origin, at::from_blob(targets, {catalog_.size()}, at::kLong)});
  }

  std::int64_t size() const override { return catalog_.size(); }
  const std::vector<Field>& fields() const override { return fields_; }

  DatasetProfile profile() const override { return {.classes = catalog_.classes()}; }
  bool depends_on_profile() const override { return !catalog_.targets().empty(); }

  void read(std::span<const std::int64_t> indices, const NamedTensors& batch) const override {
    fill(std::nullopt, indices, batch);
  }

  void read_in_epoch(std::int64_t epoch, std::span<const std::int64_t> indices,
                     const NamedTensors& batch) const override {
    fill(variation_ == Variation::by_epoch ? std::optional(epoch) : std::nullopt, indices, batch);
  }

 private:
  /// Decoding is slow enough to be worth as many threads as the process computes with.
  void fill(std::optional<std::int64_t> epoch, std::span<const std::int64_t> indices,
            const NamedTensors& batch) const {
    const std::size_t threads = std::min<std::size_t>(at::get_num_threads(), indices.size());
    const auto fill_share = [&](std::size_t first) {
      for (std::size_t place = first; place < indices.size(); place += threads) {
        fill_row(epoch, indices[place], batch, static_cast<std::int64_t>(place));
      }
    };
    std::vector<std::future<void>> others;
    for (std::size_t first = 1; first < threads; ++first) {
      others.push_back(std::async(std::launch::async, fill_share, first));
    }
    fill_share(0);
    for (std::future<void>& other : others) other.get();
  }

  void fill_row(std::optional<std::int64_t> epoch, std::int64_t index, const NamedTensors& batch,
                std::int64_t row) const {
    const job::Path path = catalog_.path(index);
    images::Image image = images::read_image(path);
    if (framing_.channels() == 1) images::make_grey(image);
    images::Frame frame;
    try {
      frame = framing_.frame(image.orientation.turned(image.size),
                             epoch ? std::optional(images::Turn{*epoch, index}) : std::nullopt);
    } catch (const InputError& error) {
      throw InputError(concat(printable(path.string()), ": ", error.what()));
    }
    if (const at::Tensor sample = batch.at("input")[row]; sample.is_floating_point()) {
      write_sample(image, frame, framing_, sample.data_ptr<float>());
    } else {
      write_sample(image, frame, framing_, sample.data_ptr<std::uint8_t>());
    }

    const at::Tensor room = batch.at("id")[row];
    std::string id = catalog_.id(index);
    id.resize(room.numel());
    std::ranges::copy(id, room.data_ptr<std::uint8_t>());
    if (catalog_.targets().empty()) return;
    batch.at("target").data_ptr<std::int64_t>()[row] = catalog_.targets()[index];
  }

  Catalog catalog_;
  Framing framing_;
  Variation variation_;
  std::vector<Field> fields_;
};

}  // namespace

Sources open_images(const job::Job& job) {
  const Framing framing(job);
  std::vector<std::string> notices;
  Catalog train(job, [&](const std::vector<std::string>& found) {
    return job.train.infer ? DatasetProfile::left_to(job).classes
                           : number_classes(job, found, notices);
  });
  std::optional<Catalog> test;
  if (!job.data.test.empty()) test.emplace(job, train);
  const auto id_bytes =
      static_cast<std::int64_t>(std::max(train.longest_id(), test ? test->longest_id() : 0));

  Sources sources{std::make_shared<ImageSource>(
      std::move(train), framing, job.train.infer ? Variation::none : Variation::by_epoch, id_bytes,
      job.data.train.front())};
  sources.notices = std::move(notices);
  if (test) {
    sources.test = std::make_shared<ImageSource>(std::move(*test), framing, Variation::none,
                                                 id_bytes, job.data.test.front());
  }
  return sources;
}

}  // namespace troupe::data
