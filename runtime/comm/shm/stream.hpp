#pragma once

#include <memory>
#include <vector>

#include "runtime/comm/shm/layout.hpp"

namespace troupe::comm::shm {

/// A rank of a segment.
struct Seat {
  Layout layout;
  int rank;
  std::vector<int> names;  ///< what errors call each rank: its rank in the whole group
};

/// One ordered stream of operations through a segment: a rank's collectives, its sends to one
/// peer or its receives from one. A stream never blocks, and knows nothing of time or threads.
class Stream {
 public:
  enum class Step { stalled, moved, finished };

  virtual ~Stream() = default;

  /// Moves one chunk of `request`, which stays the same until it has finished. Throws a mismatch.
  virtual Step step(const Request& request) = 0;
  /// The ranks that a stalled stream waits for.
  virtual std::vector<int> awaited() const = 0;
  /// Whether they have taken part in this operation at all.
  virtual bool midway() const = 0;
};

std::unique_ptr<Stream> make_collective_stream(const Seat& seat);
std::unique_ptr<Stream> make_send_stream(const Seat& seat, int peer);
std::unique_ptr<Stream> make_recv_stream(const Seat& seat, int peer);

}  // namespace troupe::comm::shm
