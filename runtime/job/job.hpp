#pragma once

// A job file as plain values. docs/job-file.md explains each key; schema.cpp gives its limits.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/errors.hpp"
#include "messages/plan.hpp"
#include "runtime/job/report_options.hpp"
#include "runtime/job/table_options.hpp"

namespace troupe::job {

using Path = std::filesystem::path;

enum class Normalize { standard, data_norm, none };

struct Model {
  std::string kind;
  Path plugin;
  Path init;
  std::vector<std::string> reinit;
  std::vector<std::string> freeze;
  std::string options;  ///< TOML, for the user's own code

  double dropout = 0;                 ///< mlp, gpt2 and wide_deep
  std::optional<std::int64_t> width;  ///< resnet and gpt2

  // mlp
  std::vector<std::int64_t> sizes;

  // resnet
  std::int64_t depth = 18;
  std::optional<std::int64_t> channels;  ///< default: the data's
  std::optional<std::int64_t> classes;   ///< default: as many as the training targets need

  // gpt2. With a `path`, its configuration gives the sizes that are left out.
  Path path;
  std::optional<std::int64_t> layers;
  std::optional<std::int64_t> heads;
  std::optional<std::int64_t> context;     ///< the tokens in a sample, for any model of text
  std::optional<std::int64_t> vocabulary;  ///< default: the data's

  // wide_deep
  std::int64_t embedding = 8;
  std::vector<std::int64_t> hidden = {64, 32};
  Normalize normalize = Normalize::standard;
  double norm_decay = 0.9999999;
  double norm_eps = 1e-4;
  std::optional<double> norm_scale;
};

enum class TextFormat { automatic, utf8, uint16 };
enum class SlotFormat { automatic, multislot, named };
enum class Crop { center, random };
enum class Tokenizer { automatic, characters, bytes, bpe };

struct Data {
  std::string kind;
  std::vector<Path> train;
  std::vector<Path> test;
  bool shuffle = true;
  std::optional<bool> drop_last;  ///< true, or not set
  std::string options;            ///< TOML, for the user's own code

  // text
  TextFormat format = TextFormat::automatic;
  Tokenizer tokenizer = Tokenizer::automatic;
  Path tokenizer_path;               ///< default: `model.path`
  std::optional<double> validation;  ///< the share at the end of `train` that stands in for `test`
  std::optional<std::int64_t> stride;  ///< between training samples; default: `model.context`

  // csv and slots. A column is a name, or its number from 1 as text.
  std::vector<std::string>
      columns;  ///< of a CSV file with no header; the order of MultiSlot's slots
  std::string label;
  std::vector<std::string> dense;
  std::vector<std::string> sparse;
  std::string weight;
  std::string id;  ///< for MultiSlot, any name says that lines open with one
  std::vector<std::string> positive;
  std::vector<std::string> classes;  ///< labels that are words, by their numbers
  std::vector<std::string> missing;
  std::string comment;
  std::string separator;  ///< default: as the file shows
  std::string decimal;    ///< default: as the file shows
  std::optional<bool> header;
  SlotFormat slot_format = SlotFormat::automatic;

  // images
  std::vector<std::int64_t> size = {224};  ///< of a sample: one side, or height and width
  std::optional<std::int64_t> resize;      ///< of the shorter side, before the crop
  std::int64_t channels = 3;
  std::vector<double> mean;
  std::vector<double> deviation;
  Crop crop = Crop::center;
  bool flip = false;
};

/// The text that a language model writes once it is trained.
struct Sample {
  std::string prompt;
  std::int64_t length = 100;  ///< in tokens
  double temperature = 0.8;
};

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

enum class Transport { automatic, shm, gloo, nccl };

enum class Balance { time, parameters };

/// A stage of the trainer `hetero_pipeline`.
struct Stage {
  std::int64_t workers = 1;
  std::string device = "auto";
};

struct Cluster {
  std::int64_t workers = 1;
  std::optional<std::int64_t> cpu_workers;  ///< `workers` by default, on a host with no GPU
  std::int64_t stages = 1;
  Schedule schedule = Schedule::one_forward_one_backward;
  std::optional<std::int64_t> chunks;
  std::vector<std::int64_t> net_map;  ///< how many layers each chunk has
  Balance balance = Balance::time;
  bool recompute = false;
  std::int64_t shards = 1;
  std::optional<std::int64_t> threads;
  std::vector<std::string> device = {"auto"};  ///< one kind, or an entry per worker
  Transport transport = Transport::automatic;
  std::int64_t rings = 1;
  std::optional<std::int64_t> bucket_bytes;
  bool check_collectives = false;
  double lease = 10;
  double timeout = 600;
  std::int64_t spares = 0;
  std::int64_t max_restarts = 10;
  std::vector<std::string> hosts;  ///< their agents, as HOST:PORT
  std::int64_t samplers = 0;
  std::string interface;
  std::int64_t servers = 0;                 ///< the job's own
  std::vector<std::string> shared_servers;  ///< in their place, as HOST:PORT
  std::string group;                        ///< the job's name on those
  std::vector<Stage> stage;
  std::map<std::string, std::int64_t> roles;  ///< how many processes each registered role has

  /// How many processes of each role that does not train it wants. None are listed as 0.
  Headcounts helpers() const;
};

/// A number of steps, or else a time.
struct Period {
  std::optional<std::int64_t> steps;
  double seconds = 0;
};

enum class Goal { automatic, lowest, highest };

struct Checkpoint {
  Period every{.seconds = 600};
  std::int64_t keep = 3;
  std::string best;  ///< the metric whose best checkpoint is kept too
  Goal goal = Goal::automatic;
  double grace = 30;
  Path from;
};

struct Job {
  std::int64_t format = 1;
  std::int64_t seed = 0;
  Path output;
  Model model;
  Data data;
  Train train;
  Optimizer optimizer;
  Cluster cluster;
  Checkpoint checkpoint;
  Sample sample;
  std::map<std::string, Table> tables;
  InstanceWeights instance_weights;
  Copy copy;
  Offload offload;
  Report report;
  Dump dump;

  /// Where each key was given, as "file:line:column" or "--set"; under "", the file itself.
  std::map<std::string, std::string> origins;

  /// An error that points at `key`, or at the file if the key was left out.
  InputError error_at(const std::string& key, const std::string& cause) const;
};

/// Of a training set of that size: all, or with `data.drop_last` those that fill whole batches.
std::int64_t samples_per_epoch(const Job& job, std::int64_t samples);

/// Whether a name fits one of the shell-style patterns.
bool matches(const std::vector<std::string>& patterns, const std::string& name);

/// The group of a parameter: 0 for the optimizer's own options, or 1 + its place in `groups`.
std::size_t group_of(const Optimizer& optimizer, const std::string& parameter_name);
const OptimizerOptions& options_of(const Optimizer& optimizer, std::size_t group);

}  // namespace troupe::job
