#pragma once

#include "runtime/comm/call.hpp"
#include "runtime/comm/group.hpp"

namespace troupe::comm {

/// What every backend's group derives from: it checks the arguments of each call and hands it on
/// as one `Request`.
class BasicGroup : public Group {
 public:
  BasicGroup(int rank, int size) : rank_(rank), size_(size) {}

  int rank() const final { return rank_; }
  int size() const final { return size_; }

  Work all_reduce(Buffer data, Reduction reduction) final;
  Work reduce(Buffer data, Reduction reduction, int root) final;
  Work broadcast(Buffer data, int root) final;
  Work all_gather(ConstBuffer input, Buffer output) final;
  Work gather(ConstBuffer input, Buffer output, int root) final;
  Work scatter(ConstBuffer input, Buffer output, int root) final;
  Work reduce_scatter(ConstBuffer input, Buffer output, Reduction reduction) final;
  Work all_to_all(ConstBuffer input, Buffer output) final;
  Work send(ConstBuffer data, int peer) final;
  Work recv(Buffer data, int peer) final;
  Work barrier() final;

 protected:
  /// For a `std::stop_callback` on `GroupOptions::stop`, which should be the last member.
  struct Aborter {
    Group* group;
    void operator()() const { group->abort("a stop was requested"); }
  };

  virtual Work start(const Request& request) = 0;

 private:
  Work submit(const Call& call, ConstBuffer input, Buffer output);
  void check_blocks(const Call& call, ConstBuffer block, ConstBuffer whole) const;

  int rank_;
  int size_;
};

}  // namespace troupe::comm
