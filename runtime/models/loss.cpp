#include "runtime/models/loss.hpp"

#include <ATen/core/Reduction.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/nll_loss_forward.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/util/accumulate.h>

#include "messages/text.hpp"

namespace troupe::models {
namespace {

constexpr std::int64_t ignored_class = -100;

at::Tensor output_of(const NamedTensors& outputs) { return outputs.at("output").to(at::kFloat); }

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
  if (!target.stored.defined() || !is_valid) return;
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

std::int64_t values_per_sample(const NamedTensors& outputs) {
  return output_of(outputs)[0].numel();
}

class CrossEntropy : public Loss {
  Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const override {
    const auto [sum, count] = at::nll_loss_forward(scores(outputs).log_softmax(1), classes(batch),
                                                   {}, at::Reduction::Sum, ignored_class);
    return {"loss", sum, count};
  }

  std::vector<Tally> metrics(const NamedTensors& outputs,
                             const NamedTensors& batch) const override {
    const at::Tensor wanted = classes(batch);
    return {
        {"accuracy", scores(outputs).argmax(1).eq(wanted).sum(), wanted.ne(ignored_class).sum()}};
  }

  void check(const NamedTensors& outputs, const data::IndexedSource& source) const override {
    const std::int64_t count = scores(outputs).size(1);
    const auto is_class = [&](const at::Tensor& target) {
      return target.eq(target.floor().clamp(0, count - 1)).logical_or(target.eq(ignored_class));
    };
    check_targets(source, values_per_sample(outputs) / count, is_class,
                  concat("the model's classes are 0 to ", count - 1, " (and -100 is ignored)"));
  }

  static at::Tensor scores(const NamedTensors& outputs) {
    const at::Tensor output = output_of(outputs);
    return output.dim() == 2 ? output : output.reshape({-1, output.size(-1)});
  }

  static at::Tensor classes(const NamedTensors& batch) {
    return batch.at("target").to(at::kLong).flatten();
  }
};

/// A target for each output, in the output's shape.
at::Tensor targets_like(const at::Tensor& output, const NamedTensors& batch) {
  return batch.at("target").to(at::kFloat).reshape(output.sizes());
}

class MeanSquaredError : public Loss {
  Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const override {
    const at::Tensor output = output_of(outputs);
    return {"loss", at::mse_loss(output, targets_like(output, batch), at::Reduction::Sum),
            count_of(output)};
  }

  void check(const NamedTensors& outputs, const data::IndexedSource& source) const override {
    check_targets(source, values_per_sample(outputs), nullptr, "");
  }
};

/// The outputs are logits.
class BinaryCrossEntropy : public Loss {
  Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const override {
    const at::Tensor output = output_of(outputs);
    return {"loss",
            at::binary_cross_entropy_with_logits(output, targets_like(output, batch), {}, {},
                                                 at::Reduction::Sum),
            count_of(output)};
  }

  std::vector<Tally> metrics(const NamedTensors& outputs,
                             const NamedTensors& batch) const override {
    const at::Tensor output = output_of(outputs);
    return {
        {"accuracy", output.gt(0).eq(targets_like(output, batch).gt(0.5)).sum(), count_of(output)}};
  }

  void check(const NamedTensors& outputs, const data::IndexedSource& source) const override {
    const auto is_probability = [](const at::Tensor& target) {
      return target.eq(target.clamp(0, 1));
    };
    check_targets(source, values_per_sample(outputs), is_probability,
                  "binary_cross_entropy needs targets from 0 to 1");
  }
};

template <class Kind>
std::unique_ptr<Loss> make(const job::Job& /*job*/) {
  return std::make_unique<Kind>();
}

}  // namespace

job::Registry<LossFactory>& loss_registry() {
  static job::Registry<LossFactory> registry("train.loss",
                                             {{"cross_entropy", make<CrossEntropy>},
                                              {"mse", make<MeanSquaredError>},
                                              {"binary_cross_entropy", make<BinaryCrossEntropy>}});
  return registry;
}

std::unique_ptr<Loss> make_loss(const job::Job& job) {
  return loss_registry().find(job, job.train.loss)(job);
}

}  // namespace troupe::models
