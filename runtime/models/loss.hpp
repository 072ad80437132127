#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "messages/state.hpp"
#include "runtime/data/source.hpp"

namespace troupe::models {

/// A sum and what it was summed over, both as scalars on the device. A mean taken here would
/// misweight micro-batches, so the division is left until the whole job has added up both.
struct Tally {
  std::string name;
  at::Tensor sum;
  at::Tensor count;
  std::vector<ScoreBin> bins;  ///< for an area under the ROC curve, in place of both
  std::vector<Tally> parts;    ///< the named losses that it is a weighted sum of, if there are any
};

class Loss;

inline constexpr const char* row_losses = "troupe.row_losses";

/// Sums tallies by name, on their device.
class Totals {
 public:
  void add(const Tally& tally);
  void add_parts_of(const Tally& loss) {
    for (const Tally& part : loss.parts) add(part);
  }
  /// Adds all that an evaluation reports.
  void add_scores(const Loss& loss, const NamedTensors& outputs, const NamedTensors& targets);
  std::vector<Total> read() const;

 private:
  std::map<std::string, at::Tensor> sums_;
  std::map<std::string, std::map<std::int32_t, ScoreBin>> bins_;
};

/// A forward pass on the first samples of a data set, before any training.
struct Sampled {
  const data::IndexedSource& source;
  std::int64_t samples;
  NamedTensors batch;  ///< the loss's targets
  NamedTensors outputs;
};

class Loss {
 public:
  virtual ~Loss() = default;

  /// What it needs of the batch.
  virtual std::vector<std::string> targets() const { return {"target"}; }
  /// What is minimised. Its name is "loss".
  virtual Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const = 0;
  /// If this is the cross-entropy of the scores on the last axis, the class of each row. A last
  /// layer that is given these may answer with `row_losses` in place of its scores.
  virtual at::Tensor classes_of_rows(const NamedTensors& /*batch*/) const { return {}; }
  /// What an evaluation reports besides.
  virtual std::vector<Tally> metrics(const NamedTensors& /*outputs*/,
                                     const NamedTensors& /*batch*/) const {
    return {};
  }
  /// Throws `InputError` if the set's targets do not suit outputs like these. Gives notices.
  virtual std::vector<std::string> check(const Sampled& /*trial*/) const { return {}; }
};

using LossFactory = std::function<std::unique_ptr<Loss>(const job::Job&)>;

/// What `train.loss` can name.
job::Registry<LossFactory>& loss_registry();

/// That of `train.loss`, or the weighted sum of `train.losses`.
std::unique_ptr<Loss> make_loss(const job::Job& job);
/// The same, except that a job that infers on data with no targets gets a loss of NaN, and so loses
/// its test set.
std::unique_ptr<Loss> make_loss(const job::Job& job, data::Sources& sources);

/// Whether the job has one loss, which compares the model's `output` with the `target`.
bool has_built_in_loss(const job::Job& job);

/// The weighted sum of `train.losses`. Its metrics are `NAME.loss`, `NAME.auc` and so on.
std::unique_ptr<Loss> make_named_losses(const job::Job& job);

}  // namespace troupe::models
