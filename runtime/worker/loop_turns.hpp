#pragma once

#include <functional>
#include <utility>

#include "runtime/worker/coroutine.hpp"

namespace troupe::worker {

/// A loop's function on a stack of its own, which runs a part of a step at a time.
class LoopTurns {
 public:
  /// Which part of its code the function is in, or is to run next.
  enum class Turn { set_up, compute, update, finish };

  explicit LoopTurns(std::function<void()> function) : coroutine_(std::move(function)) {}

  Turn turn() const { return turn_; }
  /// Whether the function is between `next_pass` and `end_pass`.
  bool is_in_pass() const { return turn_ == Turn::compute && !is_unannounced_; }
  bool has_ended() const { return coroutine_.has_ended(); }

  /// Runs the function up to its next call of one of those below, and throws what it throws.
  void give(Turn turn) {
    turn_ = turn;
    coroutine_.resume();
  }

  /// False once no pass is left.
  bool next_pass() {
    if (!std::exchange(is_unannounced_, false) && turn_ != Turn::finish) coroutine_.yield();
    return turn_ == Turn::compute;
  }

  /// Whether the update follows. If the vote is interrupted, this lasts until the recovery has
  /// found whether anyone passed it.
  bool end_pass() {
    coroutine_.yield();
    is_unannounced_ = turn_ != Turn::update;
    return turn_ == Turn::update;
  }

 private:
  Turn turn_ = Turn::set_up;
  bool is_unannounced_ = false;  ///< the turn came while the function was in `end_pass`
  Coroutine coroutine_;
};

}  // namespace troupe::worker
