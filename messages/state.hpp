#pragma once

// What members say of their steps and of the state that they hold.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "messages/ids.hpp"
#include "messages/plan.hpp"

namespace troupe {

/// The result of the vote: the whole job's, or that of a replica that steps alone. Nothing in it
/// has been divided yet.
struct Vote {
  double loss = 0;
  std::int64_t count = 0;
  bool finite = true;
  double gradient_norm = 0;
};

enum class StepOutcome : std::uint8_t { applied, skipped_empty, skipped_non_finite };

/// How many samples of each label, by weight, had a score in one narrow range.
struct ScoreBin {
  std::int32_t place = 0;  ///< higher scores have higher places
  double negatives = 0;
  double positives = 0;
};

/// A loss or a metric, not yet divided.
struct Total {
  std::string name;
  double sum = 0;
  double count = 0;
  std::vector<ScoreBin> bins;  ///< in place of those, for an area under the ROC curve; by place

  void add(const Total& part);
  /// NaN if it is of nothing, or of one label only.
  double mean() const;
  bool has_one_label() const;
};

/// Adds `part` to the total of its name.
void add_to(std::vector<Total>& totals, const Total& part);

/// A step that passed the vote. All ranks of a vote give the same figures up to the time.
struct StepReport {
  Step step = 0;
  StepOutcome outcome = StepOutcome::applied;
  double loss = 0;
  double gradient_norm = 0;  ///< before clipping
  double time = 0;           ///< Unix seconds
  double idle_share = 0;  ///< of the step's time, spent waiting for peers and exchanging with them
  std::vector<Total> losses;    ///< this rank's part of each, if the job names several
  std::int64_t count = 0;       ///< of the items that the loss is a mean of
  double seconds = 0;           ///< since the step before it; 0 where steps overlap
  std::int64_t wire_bytes = 0;  ///< that the process has sent since its last report
};

/// The ranks' reports of one step, as one.
struct GatheredStep {
  StepReport report;
  int ranks = 0;

  /// The gradient norm is that of the rank that `leads`.
  void add(const StepReport& part, bool leads);
};

/// Something that a worker was asked to show.
struct Reading {
  enum class Kind : std::uint8_t { fetch, timing, trace, prediction };

  Kind kind = Kind::fetch;
  Step step = 0;
  std::string name;
  std::string text;
  std::vector<double> values;
};

/// One rank's ranges of the state, and its parity, as a generation dealt them.
struct Part {
  Generation generation = 0;
  std::int32_t rank = 0;
  Mesh mesh;
  Partition partition;
};

/// The state that a worker holds, named by generation and step.
struct Holding {
  Generation generation = 0;  ///< the last in which it was whole; 0 if the worker is empty
  Step step = 0;
  std::int32_t stage = 0;
  std::int32_t shard = 0;
  bool in_vote = false;     ///< it has all that the next step needs, and has entered its last vote
  Vote last_vote;           ///< that of `step`
  std::vector<Part> parts;  ///< with a partition: one, or before a generation's first step two
  /// The generation in which its replica was put together, and its number then.
  Generation replica_since = 0;
  std::int32_t replica = 0;
};

/// What a device's thread is doing.
struct Activity {
  /// Those of a step are in the order in which it comes to them.
  enum class Kind : std::uint8_t {
    idle,
    loading,
    connecting,
    copying_state,
    computing,
    receiving,  ///< from `stage`
    sending,    ///< to `stage`
    reducing,
    voting,
    keeping_parity,
    applying,
    averaging,
    evaluating,
    saving,
  };

  Kind kind = Kind::idle;
  Step step = 0;
  std::int32_t stage = 0;
};

/// One worker's file of a checkpoint, synced.
struct CheckpointPart {
  std::string file;  ///< its name within the checkpoint's folder
  std::uint64_t bytes = 0;
  std::uint32_t crc32 = 0;
};

/// The name of the figure by which a script tells its own optimizer's rate.
inline constexpr std::string_view learning_rate_figure = "troupe-lr";

}  // namespace troupe
