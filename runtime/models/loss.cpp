#include "runtime/models/loss.hpp"

#include <algorithm>
#include <cmath>

#include <ATen/core/Reduction.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/nll_loss_forward.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "messages/text.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/models/operations.hpp"

namespace troupe::models {
namespace {

const at::Tensor& given_output(const NamedTensors& outputs) {
  if (const auto found = outputs.find("output"); found != outputs.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& entry : outputs) names.push_back(quote(entry.first));
  throw InputError("the loss needs the model's 'output', but its last layer gives " + join(names));
}

at::Tensor output_of(const NamedTensors& outputs) { return given_output(outputs).to(at::kFloat); }

at::Tensor count_of(const at::Tensor& values) {
  return at::scalar_tensor(values.numel(), values.options().dtype(at::kLong));
}

/// Throws unless each sample has `wanted` targets, and `is_valid` holds for all that are stored.
void check_targets(const data::IndexedSource& source, std::int64_t wanted,
                   const std::function<at::Tensor(const at::Tensor&)>& is_valid,
                   const std::string& rule) {
  const data::Field& target = source.field("target");
  const std::int64_t per_sample = c10::multiply_integers(target.shape);
  if (per_sample != wanted) {
    throw InputError(concat(target.origin, ": a sample has ", counted(per_sample, "target"),
                            ", but the model's output and the loss call for ", wanted));
  }
  if (!is_valid) return;
  for (const float value : target.extremes) {
    if (is_valid(at::scalar_tensor(value, at::kDouble)).item<bool>()) continue;
    throw InputError(
        concat(target.origin, ": a sample of the job has the target ", value, ", but ", rule));
  }
  if (!target.stored.defined()) return;
  std::int64_t checked = 0;
  for (const at::Tensor& run : target.stored.flatten().split(1 << 20)) {
    const at::Tensor values = run.to(at::kDouble);
    if (const at::Tensor wrong = is_valid(values).logical_not().nonzero(); wrong.numel() > 0) {
      const auto place = wrong[0].item<std::int64_t>();
      throw InputError(concat(target.origin, ": sample ", (checked + place) / per_sample,
                              " has the target ", values[place].item<double>(), ", but ", rule));
    }
    checked += run.numel();
  }
}

std::int64_t values_per_sample(const Sampled& trial) {
  const at::Tensor& output = given_output(trial.outputs);
  if (output.numel() % trial.samples == 0) return output.numel() / trial.samples;
  throw InputError(concat("the model's output for ", counted(trial.samples, "sample"),
                          " has shape [", join(output.sizes()),
                          "], but train.loss needs values for each sample, and not a loss"));
}

/// Scales each sample's loss by the batch's `weight`, if the job has weights.
class WeightedLoss : public Loss {
 public:
  explicit WeightedLoss(const job::Job& job) : has_weights_(!job.data.weight.empty()) {}

  std::vector<std::string> targets() const override {
    return has_weights_ ? std::vector<std::string>{"target", "weight"} : Loss::targets();
  }

 protected:
  /// Of `losses(reduction)`, which are in the order of the samples.
  template <class Losses>
  static at::Tensor sum_of(const NamedTensors& batch, Losses losses) {
    const auto weight = batch.find("weight");
    if (weight == batch.end()) return losses(at::Reduction::Sum);
    const std::int64_t samples = weight->second.size(0);
    return losses(at::Reduction::None)
        .reshape({samples, -1})
        .mul(weight->second.reshape({samples, 1}))
        .sum();
  }

  /// One for each of `values`, which are in the order of the samples. Undefined if there are none.
  static at::Tensor weights_of(const at::Tensor& values, const NamedTensors& batch) {
    const auto weight = batch.find("weight");
    if (weight == batch.end()) return {};
    return weight->second.flatten().repeat_interleave(values.numel() / weight->second.size(0));
  }

  static Tally accuracy_of(const at::Tensor& is_right, const at::Tensor& counts,
                           const NamedTensors& batch) {
    const at::Tensor weights = weights_of(is_right, batch);
    if (!weights.defined()) return {"accuracy", is_right.sum(), counts.sum()};
    return {"accuracy", weights.mul(is_right.flatten()).sum(at::kDouble),
            weights.mul(counts.flatten()).sum(at::kDouble)};
  }

 private:
  bool has_weights_;
};

/// Logits that agree in their first 15 significant bits, or are both within 2^-20 of 0, share a
/// bin.
std::vector<ScoreBin> bins_of(const at::Tensor& logits, const at::Tensor& is_positive,
                              const at::Tensor& weights) {
  const at::Tensor by_score = weights.defined() ? weights.to(at::kCPU, at::kFloat) : at::Tensor();
  const at::Tensor scores = logits.cpu().contiguous();
  const at::Tensor labels = is_positive.cpu().contiguous();
  std::vector<ScoreBin> bins;
  for (std::int64_t index = 0; index < scores.numel(); ++index) {
    const float score = scores.const_data_ptr<float>()[index];
    const std::int32_t size =
        std::abs(score) < 0x1p-20F ? 0 : std::bit_cast<std::int32_t>(std::abs(score)) >> 9;
    const bool positive = labels.const_data_ptr<bool>()[index];
    const double weight = by_score.defined() ? by_score.const_data_ptr<float>()[index] : 1;
    bins.push_back({score < 0 ? -size : size, positive ? 0 : weight, positive ? weight : 0});
  }
  return bins;
}

/// The axis of the classes, 1 or -1. None if the shapes fit both.
std::optional<std::int64_t> class_axis_of(const at::Tensor& scores, const at::Tensor& targets) {
  if (scores.dim() <= 2) return -1;
  if (scores.size(1) != scores.size(-1))
    return scores.numel() == targets.numel() * scores.size(1) ? 1 : -1;
  const auto fits = [&](std::int64_t axis) {
    return scores.select(axis, 0).sizes() == targets.sizes();
  };
  if (fits(1) == fits(-1)) return std::nullopt;
  return fits(1) ? 1 : -1;
}

class CrossEntropy : public WeightedLoss {
 public:
  explicit CrossEntropy(const job::Job& job)
      : WeightedLoss(job), axis_(job.model.kind == "gpt2" ? -1 : job.train.class_axis) {}

 private:
  Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const override {
    const at::Tensor wanted = classes(batch);
    const auto tally_of = [&](const at::Tensor& by_row) -> Tally {
      const auto losses = [&](std::int64_t reduction) {
        return reduction == at::Reduction::Sum ? by_row.sum() : by_row;
      };
      return {"loss", sum_of(batch, losses), wanted.ne(ignored_class).sum()};
    };
    if (outputs.contains(row_losses)) return tally_of(outputs.at(row_losses));
    const at::Tensor given = scores(outputs, batch);
    if (given.scalar_type() == at::kBFloat16 && data::takes_gpu_paths(given.device()))
      return tally_of(cross_entropy_by_row(given, wanted));
    at::Tensor count;
    const at::Tensor sum = sum_of(batch, [&](std::int64_t reduction) {
      const auto [losses, taken] = at::nll_loss_forward(given.to(at::kFloat).log_softmax(1), wanted,
                                                        {}, reduction, ignored_class);
      count = reduction == at::Reduction::Sum ? taken : wanted.ne(ignored_class).sum();
      return losses;
    });
    return {"loss", sum, count};
  }

  at::Tensor classes_of_rows(const NamedTensors& batch) const override {
    return axis_ == -1 ? classes(batch) : at::Tensor();
  }

  std::vector<Tally> metrics(const NamedTensors& outputs,
                             const NamedTensors& batch) const override {
    const at::Tensor wanted = classes(batch);
    return {
        accuracy_of(scores(outputs, batch).argmax(1).eq(wanted), wanted.ne(ignored_class), batch)};
  }

  std::vector<std::string> check(const Sampled& trial) const override {
    const std::int64_t values = values_per_sample(trial);
    const at::Tensor& output = given_output(trial.outputs);
    const std::int64_t count = values == 1 ? 1 : scores(trial.outputs, trial.batch).size(1);
    const auto is_class = [&](const at::Tensor& target) {
      return target.eq(target.floor().clamp(0, count - 1)).logical_or(target.eq(ignored_class));
    };
    check_targets(
        trial.source, values / count, is_class,
        count == 1 ? "cross_entropy needs a score for each class, and the model gives one; set "
                     "train.loss to binary_cross_entropy or mse"
                   : concat("the model's classes are 0 to ", count - 1, " (and -100 is ignored)"));
    if (axis_ || class_axis_of(output, trial.batch.at("target"))) return {};
    return {concat("the classes of scores of shape [", join(output.sizes()),
                   "] are taken to be on the last axis, but could be "
                   "on axis 1, as PyTorch has them; set train.class_axis to -1 or 1")};
  }

  /// A row for each target.
  at::Tensor scores(const NamedTensors& outputs, const NamedTensors& batch) const {
    const at::Tensor& output = given_output(outputs);
    if (output.dim() == 2) return output;
    const std::int64_t axis =
        axis_ ? *axis_ : class_axis_of(output, batch.at("target")).value_or(-1);
    const at::Tensor classes_last = output.dim() > 2 ? output.movedim(axis, -1) : output;
    return classes_last.reshape({-1, classes_last.size(-1)});
  }

  static at::Tensor classes(const NamedTensors& batch) {
    return batch.at("target").to(at::kLong).flatten();
  }

  std::optional<std::int64_t> axis_;
};

/// A target for each output, in the output's shape.
at::Tensor targets_like(const at::Tensor& output, const NamedTensors& batch) {
  return batch.at("target").to(at::kFloat).reshape(output.sizes());
}

class MeanSquaredError : public WeightedLoss {
  using WeightedLoss::WeightedLoss;
  Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const override {
    const at::Tensor output = output_of(outputs);
    const auto losses = [&](std::int64_t reduction) {
      return at::mse_loss(output, targets_like(output, batch), reduction);
    };
    return {"loss", sum_of(batch, losses), count_of(output)};
  }

  std::vector<std::string> check(const Sampled& trial) const override {
    check_targets(trial.source, values_per_sample(trial), nullptr, "");
    return {};
  }
};

/// The outputs are logits.
class BinaryCrossEntropy : public WeightedLoss {
  using WeightedLoss::WeightedLoss;
  Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const override {
    const at::Tensor output = output_of(outputs);
    const auto losses = [&](std::int64_t reduction) {
      return at::binary_cross_entropy_with_logits(output, targets_like(output, batch), {}, {},
                                                  reduction);
    };
    return {"loss", sum_of(batch, losses), count_of(output)};
  }

  std::vector<Tally> metrics(const NamedTensors& outputs,
                             const NamedTensors& batch) const override {
    const at::Tensor output = output_of(outputs);
    const at::Tensor is_positive = targets_like(output, batch).gt(0.5);
    return {accuracy_of(output.gt(0).eq(is_positive), at::ones_like(is_positive), batch),
            {.name = "auc", .bins = bins_of(output, is_positive, weights_of(output, batch))}};
  }

  std::vector<std::string> check(const Sampled& trial) const override {
    const auto is_probability = [](const at::Tensor& target) {
      return target.eq(target.clamp(0, 1));
    };
    check_targets(trial.source, values_per_sample(trial), is_probability,
                  "binary_cross_entropy needs targets from 0 to 1");
    return {};
  }
};

class NoLoss : public Loss {
  std::vector<std::string> targets() const override { return {}; }

  Tally loss(const NamedTensors& outputs, const NamedTensors& /*batch*/) const override {
    const at::TensorOptions options(outputs.begin()->second.device());
    return {"loss", at::scalar_tensor(NAN, options),
            at::scalar_tensor(1, options.dtype(at::kLong))};
  }
};

template <class Kind>
std::unique_ptr<Loss> make(const job::Job& job) {
  return std::make_unique<Kind>(job);
}

}  // namespace

void Totals::add(const Tally& tally) {
  for (const ScoreBin& part : tally.bins) {
    ScoreBin& bin = bins_[tally.name][part.place];
    bin = {part.place, bin.negatives + part.negatives, bin.positives + part.positives};
  }
  if (!tally.sum.defined()) return;
  at::Tensor& total = sums_[tally.name];
  if (!total.defined()) total = at::zeros({2}, tally.sum.options().dtype(at::kDouble));
  total[0].add_(tally.sum.detach());
  total[1].add_(tally.count);
}

void Totals::add_scores(const Loss& loss, const NamedTensors& outputs,
                        const NamedTensors& targets) {
  add(loss.loss(outputs, targets));
  for (const Tally& metric : loss.metrics(outputs, targets)) add(metric);
}

std::vector<Total> Totals::read() const {
  std::vector<Total> totals;
  totals.reserve(sums_.size() + bins_.size());
  for (const auto& [name, total] : sums_)
    totals.push_back({name, total[0].item<double>(), total[1].item<double>()});
  for (const auto& [name, bins] : bins_) {
    Total& total = totals.emplace_back(Total{name});
    for (const auto& entry : bins) total.bins.push_back(entry.second);
  }
  return totals;
}

job::Registry<LossFactory>& loss_registry() {
  static job::Registry<LossFactory> registry("train.loss",
                                             {{"cross_entropy", make<CrossEntropy>},
                                              {"mse", make<MeanSquaredError>},
                                              {"binary_cross_entropy", make<BinaryCrossEntropy>}});
  return registry;
}

std::unique_ptr<Loss> make_loss(const job::Job& job) {
  if (!job.train.losses.empty()) return make_named_losses(job);
  return loss_registry().find(job, job.train.loss)(job);
}

std::unique_ptr<Loss> make_loss(const job::Job& job, data::Sources& sources) {
  std::unique_ptr<Loss> loss = make_loss(job);
  const auto is_there = [&](const std::string& name) {
    return std::ranges::count(sources.train->fields(), name, &data::Field::name) > 0;
  };
  if (!job.train.infer || std::ranges::all_of(loss->targets(), is_there)) return loss;
  if (sources.test && !job.data.test.empty())
    sources.notices.emplace_back("data.test is ignored: the job has no targets to evaluate");
  sources.test.reset();
  return std::make_unique<NoLoss>();
}

bool has_built_in_loss(const job::Job& job) {
  const std::string& name = job.train.loss;
  return job.train.losses.empty() &&
         (name == "cross_entropy" || name == "mse" || name == "binary_cross_entropy");
}

}  // namespace troupe::models
