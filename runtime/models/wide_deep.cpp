// A click-through model: a linear part and a perceptron, both over the dense features and each
// slot's summed rows.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/stack.h>

#include "messages/text.hpp"
#include "runtime/models/built_in.hpp"
#include "runtime/models/linear.hpp"

namespace troupe::models {
namespace {

constexpr const char* table = "embedding";

using Columns = std::vector<data::Column>;

/// Fills a tensor with that figure of each column.
Initializer by_column(const Columns& columns, double data::Column::*figure) {
  return [=](at::Tensor& tensor, at::Generator& /*generator*/) {
    auto* next = tensor.data_ptr<float>();
    for (const data::Column& column : columns)
      next = std::fill_n(next, column.width, static_cast<float>(column.*figure));
  };
}

/// Normalises by running sums: a row each for the count, the sum and the squared deviations.
class DataNorm {
 public:
  DataNorm(State& state, std::int64_t width, double eps)
      : sums_(state.buffer(
            {.name = "norm.sums", .shape = {3, width}, .initializer = start, .is_summed = true})),
        eps_(eps) {}

  at::Tensor operator()(const at::Tensor& input, const Context& context) const {
    const std::vector<at::Tensor> rows = sums_.value.unbind();
    const at::Tensor centred = input - rows[1] / rows[0];
    if (context.training) {
      const auto batch = static_cast<double>(input.size(0));
      sums_.additions = at::stack(
          {at::full_like(rows[0], batch), input.sum(0), centred.square().sum(0) + batch * eps_});
    }
    return centred * (rows[0] / rows[2]).sqrt();
  }

 private:
  static void start(at::Tensor& sums, at::Generator& /*generator*/) {
    sums.fill_(1e4);
    sums[1].zero_();
  }

  Variable& sums_;
  double eps_;
};

struct Widths {
  std::int64_t dense = 0;
  std::int64_t all = 0;
};

/// Joins all features, as `deep`, and takes the linear part of them, as `wide`.
class Features : public Layer {
 public:
  Features(State& state, const job::Model& model, Columns columns, Widths widths)
      : wide_(state, "wide", {widths.all, 1}) {
    if (widths.dense == 0 || model.normalize == job::Normalize::none) return;
    if (model.normalize == job::Normalize::data_norm) {
      normalize_ = DataNorm(state, widths.dense, model.norm_eps);
      return;
    }
    if (columns.empty()) columns.push_back({.width = widths.dense});
    // Kept with the model, so that later data is scaled as the first was.
    const Variable& mean =
        state.buffer({"norm.mean", {widths.dense}, by_column(columns, &data::Column::mean)});
    const Variable& deviation = state.buffer(
        {"norm.deviation", {widths.dense}, by_column(columns, &data::Column::deviation)});
    normalize_ = [&](const at::Tensor& input, const Context& /*context*/) {
      return (input - mean.value).div_(deviation.value);
    };
  }

  NamedTensors forward(const NamedTensors& inputs, Context& context) override {
    std::vector<at::Tensor> parts;
    if (const auto dense = inputs.find("input"); dense != inputs.end()) {
      parts.push_back(dense->second.reshape({dense->second.size(0), -1}).to(at::kFloat));
      if (normalize_) parts.back() = normalize_(parts.back(), context);
    }
    if (const auto rows = inputs.find(table); rows != inputs.end())
      parts.push_back(rows->second.flatten(1));
    const at::Tensor features = at::cat(parts, 1);
    return {{"deep", features}, {"wide", wide_(features, context)}};
  }

 private:
  Linear wide_;
  std::function<at::Tensor(const at::Tensor&, const Context&)> normalize_;
};

/// Passes on whatever comes besides `deep`.
class Hidden : public Layer {
 public:
  Hidden(State& state, const std::string& name, LinearSizes sizes, double rate)
      : linear_(state, name, sizes), rate_(rate) {}

  NamedTensors forward(const NamedTensors& inputs, Context& context) override {
    NamedTensors outputs = inputs;
    outputs["deep"] = dropout(linear_(inputs.at("deep"), context).relu_(), rate_, context);
    return outputs;
  }

 private:
  Linear linear_;
  double rate_;
};

class WideDeepHead : public Layer {
 public:
  WideDeepHead(State& state, std::int64_t inputs) : linear_(state, "head", {inputs, 1}) {}

  NamedTensors forward(const NamedTensors& inputs, Context& context) override {
    return {{"output", linear_(inputs.at("deep"), context) + inputs.at("wide")}};
  }

 private:
  Linear linear_;
};

}  // namespace

Model make_wide_deep(const job::Job& job, const data::IndexedSource& train) {
  Model model{.inputs = {}};
  Columns dense;
  Widths widths;
  for (const data::Field& field : train.fields()) {
    if (field.name == "input") {
      model.inputs.push_back(field.name);
      dense = field.columns;
      widths.all += widths.dense = c10::multiply_integers(field.shape);
    } else if (field.name == Lookup().field) {
      const Lookup& lookup = model.lookups.emplace_back(Lookup{table, job.model.embedding});
      widths.all += std::ssize(slots_in(field)) * features_of(job, lookup);
    }
  }
  if (widths.all == 0)
    throw job.error_at("model.kind", "wide_deep needs data with dense or sparse columns");

  model.layers.push_back(recipe<Features>("features", job.model, dense, widths));
  std::int64_t width = widths.all;
  for (std::size_t index = 0; index < job.model.hidden.size(); ++index) {
    const std::string name = concat("deep.", index);
    const LinearSizes sizes{width, job.model.hidden[index]};
    model.layers.push_back(recipe<Hidden>(name, name, sizes, job.model.dropout));
    width = sizes.outputs;
  }
  model.layers.push_back(recipe<WideDeepHead>("head", width));
  return model;
}

}  // namespace troupe::models
