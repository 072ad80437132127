#include "runtime/worker/coroutine.hpp"

#include <exception>
#include <utility>

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>

#include "messages/errors.hpp"

namespace troupe::worker {
namespace {

namespace context = boost::context;

/// Eight times a main thread's. Only the pages that are used take memory.
constexpr std::size_t stack_bytes = 64 << 20;

}  // namespace

struct Coroutine::Stacks {
  std::exception_ptr thrown;
  context::fiber caller;
  context::fiber body;
};

Coroutine::Coroutine(std::function<void()> body) : stacks_(std::make_unique<Stacks>()) {
  auto run = [&stacks = *stacks_, body = std::move(body)](context::fiber&& caller) {
    stacks.caller = std::move(caller);
    try {
      body();
    } catch (const context::detail::forced_unwind&) {
      throw;
    } catch (...) {
      stacks.thrown = std::current_exception();
    }
    return std::move(stacks.caller);
  };
  stacks_->body = {std::allocator_arg, context::protected_fixedsize_stack(stack_bytes),
                   std::move(run)};
}

Coroutine::~Coroutine() = default;

void Coroutine::resume() {
  ensure(!has_ended(), "only a coroutine that has not ended is resumed");
  stacks_->body = std::move(stacks_->body).resume();
  if (stacks_->thrown) std::rethrow_exception(std::exchange(stacks_->thrown, nullptr));
}

void Coroutine::yield() { stacks_->caller = std::move(stacks_->caller).resume(); }

bool Coroutine::has_ended() const { return !stacks_->body; }

}  // namespace troupe::worker
