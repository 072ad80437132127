#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>

#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/training/compute/loop_compute.hpp"
#include "runtime/worker/caller_thread.hpp"

namespace troupe::script {

using checkpoint::TensorMap;

/// What the runtime wants of the script next. python/troupe/_native.py has the same numbers.
struct Turn {
  enum class Kind {
    pass,      ///< run the loop's body on a micro-batch, up to the backward pass
    forward,   ///< run some layers of a pipeline on `tensors`, and answer with their outputs
    update,    ///< step the optimizer
    evaluate,  ///< answer with the sum and the count of each metric
    save,      ///< answer with the state that is not the model's
    load,      ///< take that state from `tensors`
    end,
    // With a partition.
    count,  ///< answer with the optimizers' next counters, given the parameters that were `used`
    step,   ///< step the pieces in `tensors`
  };

  Kind kind = Kind::end;
  training::LoopPass pass;
  std::uint64_t seed = 0;
  plan::Span layers;
  double loss = 0;  ///< of the whole step, in an update
  TensorMap tensors;
};

/// The script has thrown, or has left its loop.
struct Failure {
  std::string cause;
  bool is_quit = false;
  bool keeps_state = true;
};

/// Passes control between a script and the device's tasks, which share the script's thread.
class Turns {
 public:
  worker::DeviceThread& thread() { return thread_; }

  // For the script.

  /// Ends the last turn, and runs the device's tasks until they have another.
  const Turn& serve();
  const Turn& current() const { return turn_; }
  void answer(TensorMap tensors) { answer_ = std::move(tensors); }
  /// The turn that is under way ends with this, and so does every later pass.
  void fail(Failure failure);

  // For a task.

  /// Gives the script's answer. Throws `models::UserError` if it has failed.
  TensorMap ask(Turn turn);
  /// For work that may call the interpreter, which knows only the thread's own stack.
  void on_callers_stack(const std::function<void()>& work);
  const std::optional<Failure>& failure() const { return failure_; }
  [[noreturn]] void throw_failure() const;

 private:
  worker::CallerThread thread_;
  Turn turn_;
  TensorMap answer_;
  std::function<void()> task_;
  std::optional<Failure> failure_;
  bool has_turn_failed_ = false;
};

}  // namespace troupe::script
