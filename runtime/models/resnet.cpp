#include <array>
#include <cmath>
#include <map>

#include <ATen/ops/batch_norm.h>
#include <ATen/ops/max_pool2d.h>

#include "messages/text.hpp"
#include "runtime/models/built_in.hpp"
#include "runtime/models/linear.hpp"
#include "runtime/models/operations.hpp"

namespace troupe::models {
namespace {

struct Convolution {
  std::int64_t inputs;
  std::int64_t outputs;
  std::int64_t kernel;
  std::int64_t stride = 1;
};

/// A convolution and its batch norm.
class ConvNorm {
 public:
  ConvNorm(State& state, const std::string& conv, const std::string& norm, Convolution sizes)
      : sizes_(sizes),
        filters_(state.parameter({conv + ".weight",
                                  {sizes.outputs, sizes.inputs, sizes.kernel, sizes.kernel},
                                  normal(std::sqrt(2.0 / static_cast<double>(sizes.outputs)) /
                                         static_cast<double>(sizes.kernel))})),
        scale_(state.parameter({norm + ".weight", {sizes.outputs}, constant(1)})),
        shift_(state.parameter({norm + ".bias", {sizes.outputs}, constant(0)})),
        mean_(state.buffer({norm + ".running_mean", {sizes.outputs}, constant(0)})),
        variance_(state.buffer({norm + ".running_var", {sizes.outputs}, constant(1)})),
        batches_(state.buffer({norm + ".num_batches_tracked", {}, constant(0), at::kLong})) {}

  at::Tensor operator()(const at::Tensor& input, const Context& context) const {
    constexpr double momentum = 0.1;
    constexpr double epsilon = 1e-5;
    const at::Tensor features = convolve(input, filters_, sizes_.stride);
    // One value a channel has no variance, so such a micro-batch uses the running statistics.
    const bool measures = context.training && features.numel() > sizes_.outputs;
    if (measures) batches_.value.add_(1);
    return at::batch_norm(features, scale_.value, shift_.value, mean_.value, variance_.value,
                          measures, momentum, epsilon, /*cudnn_enabled=*/true);
  }

 private:
  Convolution sizes_;
  Parameter& filters_;
  Parameter& scale_;
  Parameter& shift_;
  Variable& mean_;
  Variable& variance_;
  Variable& batches_;
};

class Stem : public SimpleLayer {
 public:
  Stem(State& state, std::int64_t channels, std::int64_t width)
      : convolution_(state, "conv1", "bn1", {channels, width, 7, 2}) {}

 private:
  at::Tensor transform(const at::Tensor& input, Context& context) override {
    const at::Tensor images = (input.dim() == 3 ? input.unsqueeze(1) : input).to(at::kFloat);
    return at::max_pool2d(convolution_(laid_out_for_convolution(images), context).relu_(), 3, 2, 1);
  }

  ConvNorm convolution_;
};

/// Convolutions with a shortcut around them.
class Block : public SimpleLayer {
 public:
  Block(State& state, const std::string& name, const std::vector<Convolution>& path) {
    std::int64_t stride = 1;
    for (const Convolution& sizes : path) {
      const std::size_t number = path_.size() + 1;
      path_.emplace_back(state, concat(name, ".conv", number), concat(name, ".bn", number), sizes);
      stride *= sizes.stride;
    }
    if (stride != 1 || path.front().inputs != path.back().outputs) {
      shortcut_.emplace(state, name + ".downsample.0", name + ".downsample.1",
                        Convolution{path.front().inputs, path.back().outputs, 1, stride});
    }
  }

 private:
  at::Tensor transform(const at::Tensor& given, Context& context) override {
    const at::Tensor input = laid_out_for_convolution(given);  // another stage sends it plain
    at::Tensor features = input;
    for (const ConvNorm& convolution : path_) {
      features = convolution(features, context);
      if (&convolution != &path_.back()) features.relu_();
    }
    return features.add_(shortcut_ ? (*shortcut_)(input, context) : input).relu_();
  }

  std::vector<ConvNorm> path_;
  std::optional<ConvNorm> shortcut_;
};

class Head : public SimpleLayer {
 public:
  Head(State& state, LinearSizes sizes) : linear_(state, "fc", sizes) {}

 private:
  at::Tensor transform(const at::Tensor& input, Context& context) override {
    return linear_(input.mean({2, 3}), context);
  }

  Linear linear_;
};

std::vector<Convolution> path_of(std::int64_t depth, std::int64_t inputs, std::int64_t width,
                                 std::int64_t stride) {
  if (depth < 50) return {{inputs, width, 3, stride}, {width, width, 3}};
  return {{inputs, width, 1}, {width, width, 3, stride}, {width, 4 * width, 1}};
}

std::int64_t channels_of(const job::Job& job, const data::Field& input) {
  if (input.shape.size() != 2 && input.shape.size() != 3) {
    throw InputError(concat(input.origin, ": a sample has shape [", join(input.shape),
                            "], but resnet needs [height, width] or [channels, height, width]"));
  }
  const std::int64_t channels = input.shape.size() == 2 ? 1 : input.shape.front();
  if (job.model.channels.value_or(channels) != channels) {
    throw job.error_at("model.channels", concat("is ", *job.model.channels, ", but the images of ",
                                                input.origin, " have ", channels));
  }
  return channels;
}

std::int64_t classes_of(const job::Job& job, const data::IndexedSource& train) {
  if (job.model.classes) return *job.model.classes;
  const at::Tensor& targets = train.field("target").stored;
  if (job.train.loss == "cross_entropy" && targets.defined()) {
    const std::int64_t classes = targets.to(at::kLong).max().item<std::int64_t>() + 1;
    if (classes > 1 && classes <= 1'000'000) return classes;
  }
  throw job.error_at("model.classes", "is missing, and the targets do not tell");
}

}  // namespace

Model make_resnet(const job::Job& job, const data::IndexedSource& train) {
  static const std::map<std::int64_t, std::array<int, 4>> blocks_by_depth = {
      {10, {1, 1, 1, 1}}, {18, {2, 2, 2, 2}},   {34, {3, 4, 6, 3}},
      {50, {3, 4, 6, 3}}, {101, {3, 4, 23, 3}}, {152, {3, 8, 36, 3}}};
  const std::int64_t depth = job.model.depth;
  if (!blocks_by_depth.contains(depth)) {
    throw job.error_at("model.depth", concat("must be 10, 18, 34, 50, 101 or 152, not ", depth));
  }

  Model model;
  std::int64_t features = *job.model.width;
  model.layers.push_back(recipe<Stem>("stem", channels_of(job, train.field("input")), features));
  for (int level = 0; level < 4; ++level) {
    for (int block = 0; block < blocks_by_depth.at(depth)[level]; ++block) {
      const std::string name = concat("layer", level + 1, '.', block);
      const int stride = level > 0 && block == 0 ? 2 : 1;
      const auto path = path_of(depth, features, *job.model.width << level, stride);
      model.layers.push_back(recipe<Block>(name, name, path));
      features = path.back().outputs;
    }
  }
  model.layers.push_back(recipe<Head>("fc", LinearSizes{features, classes_of(job, train)}));
  return model;
}

}  // namespace troupe::models
