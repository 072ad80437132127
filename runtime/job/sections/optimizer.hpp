#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace troupe::job {

enum class OptimizerKind { sgd, adam, adamw, adagrad };
enum class RateSchedule { constant, linear, cosine, step };

/// What a parameter group can override. Each kind of optimizer reads its own part.
struct OptimizerOptions {
  double lr = 1e-3;
  double weight_decay = 0;
  bool maximize = false;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  std::vector<double> betas = {0.9, 0.999};
  double eps = 1e-8;
  bool amsgrad = false;
  double lr_decay = 0;
  double initial_accumulator_value = 0;
};

struct ParameterGroup {
  std::vector<std::string> match;
  OptimizerOptions options;
};

struct Optimizer {
  OptimizerKind kind = OptimizerKind::sgd;
  OptimizerOptions options;
  std::vector<ParameterGroup> groups;  ///< a parameter is in the first that matches its name
  RateSchedule schedule = RateSchedule::constant;
  std::int64_t warmup_steps = 0;
  double min_lr = 0;
  std::int64_t step_size = 1;
  double gamma = 0.1;
};

/// The group of a parameter: 0 for the optimizer's own options, or 1 + its place in `groups`.
std::size_t group_of(const Optimizer& optimizer, const std::string& parameter_name);
const OptimizerOptions& options_of(const Optimizer& optimizer, std::size_t group);

}  // namespace troupe::job
