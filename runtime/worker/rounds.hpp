#pragma once

#include <optional>

#include "messages/ids.hpp"
#include "runtime/job/job.hpp"

namespace troupe::worker {

/// When replicas that step alone exchange their changes, and when an exchange counts. What travels
/// is left to a subclass: the real one, or the simulator's.
///
/// 1. The fragments take their turns evenly over a round, and the last one ends it. An exchange
///    begins after its turn's step, and is merged `outer.overlap` steps later. One is open at a
///    time.
/// 2. A rank enters an exchange's vote only with the sum, and merges only after the vote. So if any
///    rank has merged it, all have the sum, and those that a failure has cut short merge it later.
/// 3. Until then an exchange changes nothing. One that no survivor has merged is begun again.
class Rounds {
 public:
  Rounds(const Rounds&) = delete;
  Rounds& operator=(const Rounds&) = delete;
  virtual ~Rounds() = default;

  /// For a state that was stored at `step`, when an exchange may have been open.
  void start_at(Step step);
  /// All ranks of a new generation call it. Those that hold state then have the same exchanges in
  /// it.
  void rejoin(bool is_holder);
  /// Does what is due after `step`. It waits only for an exchange that is to be merged by then.
  void advance(Step step);
  /// Waits for an open exchange's sum and vote, so that other operations can follow them.
  void await();

 protected:
  explicit Rounds(const job::Job& job)
      : round_(job.train.average_every),
        fragments_(job.outer.fragments),
        overlap_(job.outer.overlap) {}

 private:
  struct Exchange {
    Step turn = 0;
    std::int64_t fragment = 0;
    bool is_in_vote = false;
  };

  /// Begins to sum the replicas' changes of a fragment.
  virtual void send(std::int64_t fragment) = 0;
  /// Moves that on, and tells whether `await_sum` would return at once.
  virtual bool has_sum() = 0;
  /// The sum then outlasts the generation.
  virtual void await_sum() = 0;
  /// A collective over the whole job.
  virtual void enter_vote() = 0;
  virtual void await_vote() = 0;
  /// It waits for no one.
  virtual void merge() = 0;
  /// Of the steps that all ranks of the job give.
  virtual Step latest_of(Step own) = 0;

  Exchange next_exchange() const;
  void vote(Exchange& exchange);

  const Step round_;
  const std::int64_t fragments_;
  const Step overlap_;
  Step merged_ = 0;  ///< the turns up to this step have been
  std::optional<Exchange> open_;
};

}  // namespace troupe::worker
