#pragma once

#include <cstddef>
#include <vector>

#include "runtime/comm/call.hpp"
#include "runtime/comm/cpu/pieces.hpp"
#include "runtime/comm/cpu/reduce.hpp"
#include "runtime/comm/tcp/mesh.hpp"

namespace troupe::comm::tcp {

/// The tag of a call's transfers. Calls that differ get different tags, so they wait for each other
/// until the deadline. With one tag their bytes would be mixed up.
int tag_of(const Call& call);

/// Blocking collectives among some ranks of a mesh; a root is an index into them.
///
/// Ranks exchange their shares directly, which moves as few
/// bytes as a ring does and reduces in rank order, as shared memory does.
class Team {
 public:
  Team(Mesh& mesh, std::vector<int> ranks);

  /// An average is over the whole mesh, of which the team's inputs may be partial sums.
  void run(const Request& request, int tag);
  /// Throws a mismatch unless every member makes this call.
  void check(const Call& call);

 private:
  int size() const { return static_cast<int>(ranks_.size()); }
  template <class Action>
  void for_each_other(const Action& action) const;

  void all_reduce(const Request& request, Batch& batch);
  void reduce(const Request& request, Batch& batch);
  void reduce_scatter(const Request& request, Batch& batch);
  void broadcast(const Request& request, Batch& batch);
  void move_blocks(const Request& request, Batch& batch);
  template <class PieceFor>
  void reduce_pieces(const Request& request, Batch& batch, const PieceFor& piece_for,
                     std::byte* result);
  void gather_shares(std::byte* data, std::size_t bytes, Batch& batch, int complete = -1);

  Mesh& mesh_;
  std::vector<int> ranks_;
  int index_;
  std::vector<std::byte> scratch_;
  std::vector<const std::byte*> sources_;
};

}  // namespace troupe::comm::tcp
