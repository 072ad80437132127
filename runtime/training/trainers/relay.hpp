#pragma once

// How the stages of `offload` and `hetero_pipeline` reach each other: a thread calls a worker of
// the next stage, on a bulk channel of its own, and waits for the answer.

#include "runtime/training/trainers/batch.hpp"
#include "runtime/training/trainers/losses.hpp"

namespace troupe::training {

struct Parcel {
  Step step = 0;
  Vote vote;
  Feed feed;  ///< or gradients, as its inputs
  Losses losses;
};

void send(net::Channel& channel, const Parcel& parcel);
Parcel receive(net::Channel& channel, at::Device device);

/// The same tensors with no history. Those that had one want gradients.
Delivery detached(const NamedTensors& tensors);

/// Where a process takes calls, in all generations.
class Switchboard {
 public:
  using Answer = std::function<void(net::Link)>;

  explicit Switchboard(net::Gateway& gateway) : gateway_(gateway) {}

  net::Gateway& gateway() const { return gateway_; }
  /// Tells the generation's other workers where this one is. `answer` must not block.
  void open(const TableContext& context, Answer answer);
  /// Once it returns, `answer` is no longer called.
  void close();

 private:
  struct Desk {
    std::mutex mutex;
    Answer answer;
  };

  net::Gateway& gateway_;
  std::shared_ptr<Desk> desk_ = std::make_shared<Desk>();
  std::map<std::string, os::Endpoint> endpoints_;  ///< by address; a gateway never stops listening
};

/// A channel that ends its waits with the generation. Its first words name that.
net::Channel accept(const TableContext& context, net::Link link);

/// One thread's channels to the workers of the next stage, which it calls in turn.
class Onward {
 public:
  Onward(const TableContext& context, net::Gateway& gateway);

  Parcel call(const Parcel& parcel);
  /// The one that it called last.
  Parcel call_again(const Parcel& parcel);

 private:
  const TableContext& context_;
  net::Gateway& gateway_;
  const int stage_;
  int turn_;
  std::map<int, net::Channel> channels_;  ///< by rank
};

}  // namespace troupe::training
