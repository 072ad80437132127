#include "runtime/tables/rule.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace troupe::tables {
namespace {

/// The gradient as the optimizer sees it: scaled, and with the weight decay.
struct Pressure {
  const float* gradient;
  float scale;
  float decay;

  float at(std::size_t index, float value) const { return gradient[index] * scale + decay * value; }
};

void sgd(const job::OptimizerOptions& with, const Stride& stride, std::span<float> values,
         Pressure pressure, float* velocity) {
  const auto momentum = static_cast<float>(with.momentum);
  const float taken = stride.number > 1 ? static_cast<float>(1 - with.dampening) : 1;
  for (std::size_t at = 0; at < values.size(); ++at) {
    float change = pressure.at(at, values[at]);
    if (momentum > 0) {
      velocity[at] = momentum * velocity[at] + taken * change;
      change = with.nesterov ? change + momentum * velocity[at] : velocity[at];
    }
    values[at] -= stride.rate * change;
  }
}

void adagrad(const job::OptimizerOptions& with, const Stride& stride, std::span<float> values,
             Pressure pressure, float* sum) {
  const auto rate = static_cast<float>(stride.rate / (1 + (stride.number - 1) * with.lr_decay));
  const auto eps = static_cast<float>(with.eps);
  for (std::size_t at = 0; at < values.size(); ++at) {
    const float change = pressure.at(at, values[at]);
    sum[at] += change * change;
    values[at] -= rate * change / (std::sqrt(sum[at]) + eps);
  }
}

void adam(const Rule& rule, const Stride& stride, std::span<float> values, Pressure pressure,
          float* state) {
  const job::OptimizerOptions& with = rule.options;
  const float kept =
      rule.method == Method::adamw ? 1 - stride.rate * std::exchange(pressure.decay, 0) : 1;
  const auto first_share = static_cast<float>(1 - with.betas[0]);
  const auto second_share = static_cast<float>(1 - with.betas[1]);
  const auto rate = static_cast<float>(stride.rate / (1 - std::pow(with.betas[0], stride.number)));
  const auto unbias = static_cast<float>(1 / std::sqrt(1 - std::pow(with.betas[1], stride.number)));
  const auto eps = static_cast<float>(with.eps);
  float* first = state;
  float* second = state + values.size();
  for (std::size_t at = 0; at < values.size(); ++at) {
    const float change = pressure.at(at, values[at]);
    first[at] += first_share * (change - first[at]);
    second[at] += second_share * (change * change - second[at]);
  }
  if (with.amsgrad) {
    float* largest = second + values.size();
    for (std::size_t at = 0; at < values.size(); ++at)
      largest[at] = std::max(largest[at], second[at]);
    second = largest;
  }
  for (std::size_t at = 0; at < values.size(); ++at) {
    values[at] = kept * values[at] - rate * first[at] / (std::sqrt(second[at]) * unbias + eps);
  }
}

/// The rows are the count, the sum and the squares of each column. The first addition is the batch.
void add_sums(const Rule& rule, std::span<float> sums, const float* additions) {
  const std::size_t columns = sums.size() / 3;
  for (std::size_t at = 0; at < sums.size(); ++at) {
    const double batch = additions[at % columns];
    if (batch == 0) continue;
    double addition = additions[at];
    if (rule.scale >= 0) {
      const double offset = at >= 2 * columns ? batch * rule.scale : 0;
      addition = (addition - offset) / batch + offset;
    }
    sums[at] = static_cast<float>(rule.decay * sums[at] + addition);
  }
}

}  // namespace

std::size_t Rule::slots() const {
  if (method == Method::adam || method == Method::adamw) return options.amsgrad ? 3 : 2;
  return method == Method::adagrad || (method == Method::sgd && options.momentum > 0) ? 1 : 0;
}

std::vector<std::string> Rule::slot_names() const {
  std::vector<std::string> names = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
  if (method == Method::sgd) names[0] = "momentum_buffer";
  if (method == Method::adagrad) names[0] = "sum";
  names.resize(slots());
  return names;
}

void Rule::reset(std::span<float> state) const {
  std::ranges::fill(
      state, method == Method::adagrad ? static_cast<float>(options.initial_accumulator_value) : 0);
}

void step(const Rule& rule, const Stride& stride, std::span<float> values, const float* gradient,
          float* state) {
  const job::OptimizerOptions& with = rule.options;
  const Pressure pressure{gradient, with.maximize ? -stride.gradient_scale : stride.gradient_scale,
                          static_cast<float>(with.weight_decay)};
  switch (rule.method) {
    case Method::none:
      return;
    case Method::sgd:
      return sgd(with, stride, values, pressure, state);
    case Method::adam:
    case Method::adamw:
      return adam(rule, stride, values, pressure, state);
    case Method::adagrad:
      return adagrad(with, stride, values, pressure, state);
    case Method::sums:
      return add_sums(rule, values, gradient);
  }
}

}  // namespace troupe::tables
