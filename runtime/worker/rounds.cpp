#include "runtime/worker/rounds.hpp"

#include <algorithm>

#include "runtime/plan/shares.hpp"

namespace troupe::worker {

void Rounds::start_at(Step step) {
  merged_ = std::max<Step>(0, step - overlap_);
  open_.reset();
}

void Rounds::rejoin(bool is_holder) {
  const Step latest = latest_of(is_holder ? merged_ : 0);
  if (is_holder && merged_ < latest) {
    ensure(open_ && open_->turn == latest && open_->is_in_vote,
           "all have the sum of an exchange that one has merged");
    merge();
  }
  merged_ = latest;
  open_.reset();
}

void Rounds::advance(Step step) {
  for (;; open_.reset()) {
    if (!open_) {
      const Exchange next = next_exchange();
      if (next.turn > step) return;
      send(next.fragment);
      open_ = next;
    }
    Exchange& exchange = *open_;
    if (exchange.turn + overlap_ > step) {
      if (!exchange.is_in_vote && has_sum()) vote(exchange);
      return;
    }
    await();
    merge();
    merged_ = exchange.turn;
  }
}

void Rounds::await() {
  if (!open_) return;
  if (!open_->is_in_vote) vote(*open_);
  await_vote();
}

Rounds::Exchange Rounds::next_exchange() const {
  const Step into_round = merged_ % round_;
  const std::int64_t turns = plan::divide_up((into_round + 1) * fragments_, round_);
  return {merged_ - into_round + turns * round_ / fragments_, turns - 1};
}

void Rounds::vote(Exchange& exchange) {
  await_sum();
  exchange.is_in_vote = true;
  enter_vote();
}

}  // namespace troupe::worker
