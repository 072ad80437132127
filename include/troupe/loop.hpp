#pragma once

// A training loop of your own, data-parallel and able to lose workers. See docs/own-loop.md.
//
//   void train(troupe::Loop& loop) {
//     ...  // make the model and the optimizer
//     loop.keep(*model);
//     loop.keep(optimizer);
//     while (loop.next_step()) {
//       ...  // the loss of `loop.share().count` samples
//       if (!loop.backward(loss)) continue;
//       optimizer.step();
//     }
//   }

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include <ATen/core/Tensor.h>
#include <troupe/program.hpp>
#include <troupe/roles.hpp>

namespace torch::nn {
class Module;
}

namespace torch::optim {
class Optimizer;
}

namespace troupe {

enum class Reduce { sum, average, product, min, max };

/// The workers, between `Loop::next_step` and `Loop::reduce_gradients`. All make the same
/// collective calls in the same order. Each call blocks, and takes tensors of any layout on any
/// device. It returns false, and leaves its tensor as it was, if the step has been interrupted.
class Group {
 public:
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  [[nodiscard]] virtual bool all_reduce(const at::Tensor& tensor, Reduce how = Reduce::sum) = 0;
  [[nodiscard]] virtual bool broadcast(const at::Tensor& tensor, int root = 0) = 0;
  /// `all` becomes every rank's `own`, stacked along a new first axis.
  [[nodiscard]] virtual bool all_gather(const at::Tensor& own, at::Tensor& all) = 0;
  /// It may wait until `peer` receives.
  [[nodiscard]] virtual bool send(const at::Tensor& tensor, int peer) = 0;
  /// `tensor` has the shape and the type of what is sent.
  [[nodiscard]] virtual bool receive(const at::Tensor& tensor, int peer) = 0;
  [[nodiscard]] virtual bool barrier() = 0;
};

/// A worker's part of a step's `train.batch` samples, or one micro-batch of that.
struct Share {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// What a loop has of its job. Only the thread that runs the loop may call it. A call out of turn
/// throws `std::logic_error`.
class Loop {
 public:
  virtual ~Loop() = default;

  virtual const Settings& settings() const = 0;
  /// Where the model belongs.
  virtual at::Device device() const = 0;
  /// The ranks may be others after each `next_step`.
  virtual Place place() const = 0;

  // The state that is saved, and copied to a worker that joins. Keep all of it before the first
  // step. Change it only after `reduce_gradients` has returned true, and alike on all workers.

  /// Its parameters and buffers, with `name` and a dot before their own names if there is one.
  virtual void keep(torch::nn::Module& module, const std::string& name = "") = 0;
  /// Its state and its options. It must last as long as the loop.
  virtual void keep(torch::optim::Optimizer& optimizer, const std::string& name = "optimizer") = 0;
  /// A tensor that is changed in place. If it requires a gradient, that is reduced too.
  virtual void keep(const at::Tensor& tensor, const std::string& name) = 0;

  /// Waits until a step is due, which after an interruption is the same one again. Checkpoints and
  /// recoveries happen in here. False once the job's last step has been taken. With
  /// `train.micro_batch` it gives a step once for each of this worker's micro-batches.
  [[nodiscard]] virtual bool next_step() = 0;
  /// From 1.
  virtual std::int64_t step() const = 0;
  virtual Share share() const = 0;
  /// For this worker's random draws in this step. LibTorch's generators have been seeded with it.
  virtual std::uint64_t seed() const = 0;
  /// Of this step, by the job's `[optimizer]` and its schedule. Before any, `optimizer.lr`.
  virtual double learning_rate() const = 0;
  virtual Group& workers() = 0;
  /// Adds to a figure of this step in metrics.jsonl: all workers' sums, divided by their counts.
  virtual void report(const std::string& name, double sum, std::int64_t count = 1) = 0;

  /// Given this worker's mean loss over `count` samples and its gradients, replaces those by the
  /// gradients of the mean over all workers. False if the step was interrupted, is skipped or has
  /// more micro-batches: then change nothing, and go on to `next_step`.
  [[nodiscard]] virtual bool reduce_gradients(const at::Tensor& loss, std::int64_t count) = 0;
  [[nodiscard]] bool reduce_gradients(const at::Tensor& loss) {
    return reduce_gradients(loss, share().count);
  }

  /// In place of `loss.backward()` and `reduce_gradients`. It is faster, as it sums the gradients
  /// over the workers while it computes them.
  [[nodiscard]] virtual bool backward(const at::Tensor& loss, std::int64_t count) {
    loss.backward();
    return reduce_gradients(loss, count);
  }
  [[nodiscard]] bool backward(const at::Tensor& loss) { return backward(loss, share().count); }

  /// Gives means by name, over a share of a test set. It runs with gradients off.
  using Score = std::function<std::map<std::string, double>(Share)>;
  /// Has a test set of so many samples scored, between steps, when `train.eval_every` says and
  /// after the last. Call it before the first step.
  virtual void evaluate_with(std::int64_t /*samples*/, const Score& /*score*/) {}
};

/// Lets `model.kind` name a loop, in a job with `data.kind = "loop"`. Call this before
/// `troupe::main`.
void register_loop(const std::string& name, std::function<void(Loop&)> function);

}  // namespace troupe
