#pragma once

#include <string>
#include <string_view>

#include "runtime/comm/buffer.hpp"
#include "runtime/comm/work.hpp"

namespace troupe::comm {

/// Ranks that communicate. All of them make the same collective calls in the same order; sends
/// and receives between two ranks match in order, and do not wait for collectives or for traffic
/// in the other direction. One thread makes the calls; any thread may `abort`.
///
/// Arguments that are wrong on their own (a root out of range, sizes that do not fit together)
/// throw `std::invalid_argument` and leave the group usable. An input and an output may overlap
/// only where the smaller is this rank's own block of the larger. No rank sends to itself.
class Group {
 public:
  virtual ~Group() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// What carries the data: "shm", "gloo", "shm+gloo" or "nccl".
  virtual std::string_view transport() const = 0;

  virtual Work all_reduce(Buffer data, Reduction reduction) = 0;
  /// Only the root's `data` changes.
  virtual Work reduce(Buffer data, Reduction reduction, int root) = 0;
  virtual Work broadcast(Buffer data, int root) = 0;
  /// `output` is every rank's `input`, in rank order.
  virtual Work all_gather(ConstBuffer input, Buffer output) = 0;
  /// As `all_gather`, but only the root has an `output`.
  virtual Work gather(ConstBuffer input, Buffer output, int root) = 0;
  /// Rank r gets block r of the root's `input`; only the root has one.
  virtual Work scatter(ConstBuffer input, Buffer output, int root) = 0;
  /// Rank r gets block r of the reduction of every rank's `input`.
  virtual Work reduce_scatter(ConstBuffer input, Buffer output, Reduction reduction) = 0;
  /// Block i of rank r's `output` is block r of rank i's `input`.
  virtual Work all_to_all(ConstBuffer input, Buffer output) = 0;
  virtual Work send(ConstBuffer data, int peer) = 0;
  virtual Work recv(Buffer data, int peer) = 0;
  /// On a GPU, an operation can end well with garbage if a peer aborts in it. A barrier then fails,
  /// so its end vouches for all that the ranks ordered before compute ahead of it, in any group.
  virtual Work barrier() = 0;

  /// Fails every operation in flight and every later one.
  virtual void abort(const std::string& reason) = 0;
};

}  // namespace troupe::comm
