#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/data/named_tensors.hpp"
#include "runtime/engine/groups.hpp"

namespace troupe::engine {

/// What came over a link.
struct Delivery {
  NamedTensors tensors;
  std::set<std::string> wanting_gradients;
};

/// One end of the connection between two stages. It carries lists of named tensors of any shapes
/// and types, in order, both ways. Each list goes as the id of its shapes and then its bytes.
///
/// Sends never wait. On a CPU, receives are posted ahead of need, so both overlap with computation.
class Link {
 public:
  Link(const Groups& groups, const GroupPlan& plan, device::Device& device);

  int peer_stage() const { return plan_.stages[peer_]; }

  void send(const NamedTensors& tensors);
  /// Announces one more `receive`, which may then be started early.
  void expect() { ++expected_; }
  Delivery receive();

  /// Moves transfers on without waiting for the peer.
  void advance();
  /// Orders the end of all sends before the next computation.
  void flush();

 private:
  struct KnownShapes {
    ShapeTable::Shapes shapes;
    at::Tensor id;
  };

  struct Transfer {
    std::vector<comm::Work> works;
    Delivery content;
    at::Tensor id;
  };

  const at::Tensor& id_of(const NamedTensors& tensors);
  void post_id_receive();
  /// Once an id has arrived: posts the receives that it calls for, unless its shapes are still
  /// unknown at the deadline.
  bool post_tensor_receives(comm::Clock::time_point deadline);

  const Groups& groups_;
  const GroupPlan& plan_;
  comm::Group& group_;
  device::Device& device_;
  int peer_;

  std::vector<KnownShapes> ids_;
  std::int64_t next_id_ = 0;
  std::deque<Transfer> sending_;

  int expected_ = 0;
  at::Tensor incoming_id_;
  at::Tensor staged_id_;
  std::optional<comm::Work> id_receive_;
  std::deque<Transfer> receiving_;
};

}  // namespace troupe::engine
