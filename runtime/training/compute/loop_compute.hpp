#pragma once

#include <optional>

#include "runtime/job/facts.hpp"
#include "runtime/training/compute/compute.hpp"
#include "runtime/training/state/kept_state.hpp"

namespace troupe::training {

/// One micro-batch of a step, or of an evaluation.
struct LoopPass {
  Step step = 0;
  std::int64_t number = 0;  ///< in the global batch
  plan::Slice slice;
  std::int64_t first = 0;  ///< the place of its first sample in the global batch
  bool is_last = true;     ///< of this worker's in the step
  bool is_filler = false;  ///< it stands in where a worker has none, and counts for nothing
};

/// Computes in a loop that the user wrote, on the user's own tensors. A subclass says how control
/// passes to that code and back.
class LoopCompute : public Compute {
 public:
  /// What the scheduler needs to know of the loop. Throws `InputError` if `model.init` does not
  /// fit.
  job::Facts facts();

  const Trained& trained() const override { return trained_; }
  /// Null unless it is in a round of one.
  Exchange* exchange() const {
    return parts_ && parts_->exchange && parts_->exchange->is_in_round() ? parts_->exchange
                                                                         : nullptr;
  }
  Buffers& buffers() override { return *buffers_; }
  ReplicaState state() override { return kept_.state(); }
  void reset(bool with_weights) override;
  void join(const StepParts& parts) override { parts_.emplace(parts); }
  void leave() override { parts_.reset(); }
  void compute(const worker::Batch& batch, const Instructions& instructions) override;
  double gradient_unit() const override { return gradient_unit_; }
  std::vector<Total> end_step() override { return figures_; }
  worker::Evaluation evaluate(const Instructions& instructions) override;

 protected:
  LoopCompute(job::Job job, at::Device device) : job_(std::move(job)), device_(device) {}

  /// Once all state has been kept, and the sizes of the sets are known.
  void end_set_up();
  void begin_step(const worker::Batch& batch);
  void drop_gradients() const;
  void add_loss(const at::Tensor& mean, double count);
  /// Has the sync take the gradients that `run` computes.
  void run_backward(Backward pass, const std::function<void()>& run);
  /// Ends a pass whose gradients, of a mean over `count` samples, are in the parameters. With
  /// `runs_backward` it computes them, and sums them over the workers as it goes.
  void take_gradients(const at::Tensor& loss, std::int64_t count, bool runs_backward,
                      const std::vector<at::Tensor>& inputs = {});
  /// Leaves the gradients of the whole step's mean in the parameters. Those that it `lends` are
  /// the sync's own memory, which the next step overwrites.
  void give_gradients(const worker::Update& update, Sync& sync, bool lends = false) const;
  /// This worker's passes of a step. The default is the micro-batches of its instructions.
  virtual std::vector<LoopPass> passes_of(const worker::Batch& batch,
                                          const Instructions& instructions);
  void add_figure(const Total& part);
  const StepParts& parts() const { return *parts_; }
  const Groups& groups() const { return parts_->groups; }
  IdleClock& idle() const { return parts_->idle; }

  const job::Job job_;
  const at::Device device_;
  KeptState kept_;
  Trained trained_;
  /// If it is the count of a usual step, the sum needs no pass over memory to become the mean.
  double gradient_unit_ = 1;
  bool overlaps_ = true;  ///< whether sums may start within the backward pass
  std::int64_t train_samples_ = 0;
  std::int64_t test_samples_ = 0;
  LoopPass pass_;  ///< the last that was begun

 private:
  /// Has the loop run `pass_`, up to `take_gradients`.
  virtual void run_pass() = 0;
  /// Gives the sums of the loop's metrics over `pass_`, which is of the test set.
  virtual std::vector<Total> score() = 0;

  std::optional<Buffers> buffers_;
  std::optional<StepParts> parts_;
  std::vector<Total> figures_;
};

}  // namespace troupe::training
