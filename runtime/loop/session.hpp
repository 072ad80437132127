#pragma once

#include <optional>

#include "runtime/loop/coroutine.hpp"
#include "runtime/loop/proposal.hpp"
#include "runtime/loop/workers.hpp"

namespace troupe::loop {

/// Throws `InputError` unless the job's `model.kind` is a registered loop.
const std::function<void(Loop&)>& function_of(const job::Job& job);

/// One call of a loop's function. That runs only within the constructor and the three calls below,
/// each up to its next call of `next_step` or `reduce_gradients`. They throw `models::UserError`.
class Session final : private Loop {
 public:
  /// Runs the function's set-up. `job` must outlive it.
  Session(const job::Job& job, at::Device device);

  /// The part of a step before `reduce_gradients`. Gives this rank's loss, and leaves its gradients
  /// in the proposal. Throws `PeerError` if it was interrupted.
  double compute(Step step, const training::Groups& groups);
  /// The part after it.
  void update(double gradient_divisor);
  /// What follows the last step. It ends the function, and with it the kept state.
  void finish();

  bool has_ended() const { return coroutine_.has_ended(); }
  bool has_stepped() const { return step_ > 0; }
  KeptState& kept() { return kept_; }
  Proposal& proposal() { return *proposal_; }
  const std::vector<Total>& figures() const { return figures_; }

 private:
  /// Which part of its code the function is in, or is to run next.
  enum class Turn { set_up, compute, update, finish };

  void give_turn(Turn turn);
  void seed_generators(int rank);
  void require_set_up() const;

  const Settings& settings() const override { return *settings_; }
  at::Device device() const override { return device_; }
  Place place() const override;
  void keep(torch::nn::Module& module, const std::string& name) override;
  void keep(torch::optim::Optimizer& optimizer, const std::string& name) override;
  void keep(const at::Tensor& tensor, const std::string& name) override;
  bool next_step() override;
  std::int64_t step() const override { return step_; }
  Share share() const override;
  std::uint64_t seed() const override { return seed_; }
  double learning_rate() const override;
  Group& workers() override { return workers_; }
  void report(const std::string& name, double sum, std::int64_t count) override;
  bool reduce_gradients(const at::Tensor& loss, std::int64_t count) override;

  const job::Job& job_;
  const std::shared_ptr<const Settings> settings_;
  const at::Device device_;
  KeptState kept_;
  std::optional<Proposal> proposal_;
  Workers workers_;

  Turn turn_ = Turn::set_up;
  bool is_turn_unannounced_ = false;  ///< it came while the function was in `reduce_gradients`
  Step step_ = 0;
  std::uint64_t seed_ = 0;
  double loss_ = 0;
  std::vector<Total> figures_;
  Coroutine coroutine_;  // last, as the function's destructors may call the above
};

}  // namespace troupe::loop
