#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace troupe::job {

enum class Trainer {
  collective,
  hogwild,
  parameter_server,
  device_cache,
  offload,
  hetero_pipeline
};
inline constexpr std::array trainer_names = {"collective",   "hogwild", "parameter_server",
                                             "device_cache", "offload", "hetero_pipeline"};
enum class Mode { sync, half_async, async, geo };
inline constexpr std::array mode_names = {"sync", "half_async", "async", "geo"};
enum class Precision { float32, bfloat16, tf32 };
enum class OnNonFinite { fail, skip };
enum class Average { gradients, weights };
/// How numbers travel between replicas.
enum class Wire { float32, bfloat16, int8, int4 };
inline constexpr std::array wire_names = {"float32", "bfloat16", "int8", "int4"};

/// The optimizer that steps on the mean change of replicas that step alone.
struct Outer {
  double lr = 1;
  double momentum = 0;
  bool nesterov = false;
  std::int64_t fragments = 1;
  std::int64_t overlap = 0;  ///< in steps
  Wire wire = Wire::float32;
};

/// One of several losses.
struct NamedLoss {
  std::string name;
  std::string kind;
  double weight = 1;
  std::string output = "output";
  std::string target = "target";
};

struct Train {
  Trainer trainer = Trainer::collective;
  std::optional<std::int64_t> epochs;
  std::optional<std::int64_t> steps;
  std::int64_t batch = 128;
  std::optional<std::int64_t> micro_batch;
  std::string loss = "cross_entropy";
  std::optional<double> clip_norm;
  Precision precision = Precision::float32;
  std::optional<std::int64_t> eval_every;
  OnNonFinite non_finite = OnNonFinite::fail;
  Average average = Average::gradients;
  std::int64_t average_every = 1;
  Wire wire = Wire::float32;
  bool reproducible = false;
  std::optional<std::int64_t> patience;  ///< evaluations with no gain, after which the run ends
  double min_delta = 0;                  ///< the least change that counts as a gain
  std::vector<NamedLoss> losses;         ///< in place of `loss`
  std::vector<std::string> hooks;
  bool infer = false;
  std::optional<std::int64_t>
      class_axis;  ///< of cross_entropy's scores; default: as their shape shows

  Mode mode = Mode::async;             ///< parameter_server
  std::int64_t geo_steps = 10;         ///< of a worker, between its exchanges
  std::int64_t geo_rows = 10'000'000;  ///< that a worker keeps of a table
  std::int64_t pass_steps = 1000;      ///< device_cache

  /// Whether each replica steps on its own gradients, and they merge their weights.
  bool steps_alone() const { return average != Average::gradients; }
  /// Whether the state is in tables, rather than in replicas.
  bool uses_tables() const { return trainer != Trainer::collective; }
  bool uses_servers() const { return uses_tables() && trainer != Trainer::hogwild; }
  bool is_in(Mode one) const { return trainer == Trainer::parameter_server && mode == one; }
  /// Whether all workers share each step. Otherwise one thread of one worker takes it.
  bool is_in_lockstep() const {
    return !uses_tables() || trainer == Trainer::device_cache || is_in(Mode::sync);
  }
  /// Whether some workers only run layers for the others.
  bool is_split() const {
    return trainer == Trainer::offload || trainer == Trainer::hetero_pipeline;
  }
};

}  // namespace troupe::job
