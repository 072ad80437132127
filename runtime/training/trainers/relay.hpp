#pragma once

// How tensors pass between the stages of `offload` and `hetero_pipeline`. As in any pipeline, the
// stage actors agree on the shapes. Each thread that reads has a bulk channel of its own to each
// worker of the next stage, on which it calls and then waits for the answer.

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/net/channel.hpp"
#include "runtime/training/trainers/batch.hpp"
#include "runtime/training/trainers/losses.hpp"

namespace troupe::training {

/// A call, or its answer.
struct Call {
  Step step = 0;
  Vote vote;
  Feed feed;  ///< or gradients, as its inputs
  Losses losses;
};

/// Which of a later stage's workers has a step.
int rank_for(const Split& split, int stage, Step step);

/// One end of such a channel. Its waits end with the generation.
class Relay {
 public:
  Relay(const TableContext& context, net::Channel channel, int peer);
  /// The end of the worker that is called.
  static Relay accept(const TableContext& context, net::Link link);

  void send(const Call& call);
  Call receive();

 private:
  const TableContext& context_;
  net::Channel channel_;
  ShapeIds inputs_;
  ShapeIds targets_;
};

/// Where a process takes calls, in all generations.
class RelayListener {
 public:
  using Answer = std::function<void(net::Link)>;

  explicit RelayListener(net::Gateway& gateway) : gateway_(gateway) {}

  net::Gateway& gateway() const { return gateway_; }
  /// Tells the generation's other workers where this one is. `answer` must not block.
  void open(const TableContext& context, Answer answer);
  /// Once it returns, `answer` is no longer called.
  void close();

 private:
  struct Receiver {
    std::mutex mutex;
    Answer answer;
  };

  net::Gateway& gateway_;
  std::shared_ptr<Receiver> receiver_ = std::make_shared<Receiver>();
};

/// One thread's relays to the workers of the next stage.
class NextStage {
 public:
  NextStage(const TableContext& context, net::Gateway& gateway)
      : context_(context), gateway_(gateway) {}
  Call call(const Call& call);

 private:
  const TableContext& context_;
  net::Gateway& gateway_;
  std::map<int, Relay> relays_;  ///< by rank
};

}  // namespace troupe::training
