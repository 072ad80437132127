#include "runtime/script/turns.hpp"

#include <utility>

#include <ATen/autocast_mode.h>

#include "runtime/models/user_error.hpp"

namespace troupe::script {

const Turn& Turns::serve() {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  for (thread_.serve(); task_; thread_.serve()) std::exchange(task_, nullptr)();
  return turn_;
}

void Turns::fail(Failure failure) {
  has_turn_failed_ = true;
  if (!failure_ || failure_->is_quit) failure_ = std::move(failure);
}

TensorMap Turns::ask(Turn turn) {
  using enum Turn::Kind;
  if (failure_ && (turn.kind == pass || turn.kind == forward)) throw_failure();
  turn_ = std::move(turn);
  has_turn_failed_ = false;
  thread_.pause();
  turn_.tensors.clear();
  if (has_turn_failed_ && turn_.kind == load) throw InputError(failure_.value().cause);
  // What fails after the optimizer's step has not undone it.
  if (has_turn_failed_ && (turn_.kind != update || !failure_.value().keeps_state)) throw_failure();
  return std::exchange(answer_, {});
}

void Turns::on_callers_stack(const std::function<void()>& work) {
  std::exception_ptr thrown;
  task_ = [&] {
    try {
      work();
    } catch (...) {
      thrown = std::current_exception();
    }
  };
  thread_.pause();
  if (thrown) std::rethrow_exception(thrown);
}

void Turns::throw_failure() const {
  models::UserError error(failure_.value().cause);
  error.is_quit = failure_->is_quit;
  throw error;  // NOLINT(misc-throw-by-value-catch-by-reference)
}

}  // namespace troupe::script
