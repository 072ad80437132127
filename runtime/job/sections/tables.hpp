#pragma once

// The parts of a job that are about tables. docs/tables.md explains each key.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace troupe::job {

enum class TableOptimizer { automatic, sgd, adagrad, adam };

/// What becomes of a row's show and click counts.
enum class Cvm { count, features, off };

enum class ShrinkTime { never, epoch, end };

struct Table {
  TableOptimizer optimizer = TableOptimizer::automatic;  ///< default: as `optimizer.kind`
  std::optional<double> lr;                              ///< default: `optimizer.lr`
  std::optional<double> eps;
  std::vector<double> betas = {0.9, 0.999};
  double initial_accumulator_value = 0;
  double initial_range = 0.01;
  Cvm cvm = Cvm::count;
  bool scale_by_batch = false;
  bool record_slot = false;
  double vector_threshold = 0;

  ShrinkTime shrink = ShrinkTime::never;
  double shrink_decay = 0.98;
  double shrink_score = 0.8;
  std::int64_t shrink_unseen = 30;
};

/// Gives rarely seen instances more weight.
struct InstanceWeights {
  std::string slot;  ///< empty if they are off
  double threshold = 1000;
  double ratio = 20;
};

/// Sources and destinations, which pair by position.
struct CopyLists {
  std::vector<std::string> from;
  std::vector<std::string> to;
};

struct Copy {
  std::int64_t every = 100;
  CopyLists sparse;
  CopyLists dense;
  CopyLists tensors;
  bool only_pushed = false;
  bool pull = false;
  std::map<std::string, std::string> after;  ///< for a source, the one that is copied before it

  bool is_empty() const {
    return sparse.from.empty() && dense.from.empty() && tensors.from.empty();
  }
};

/// The layers that the trainer `offload` gives to its service.
struct Offload {
  std::vector<std::string> layers;   ///< the first and the last; default: all but the model's own
  std::vector<std::string> send;     ///< default: all tensors
  std::vector<std::string> receive;  ///< default: all tensors
  std::string device = "auto";
};

}  // namespace troupe::job
