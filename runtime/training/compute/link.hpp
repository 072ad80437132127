#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <troupe/tensors.hpp>

#include "runtime/training/groups.hpp"

namespace troupe::training {

/// What came over a link.
struct Delivery {
  NamedTensors tensors;
  std::set<std::string> wanting_gradients;
};

/// Gives ids to the shapes of what is sent one way, and has the stage actors tell the receiver.
class ShapeIds {
 public:
  ShapeIds(const worker::Connection& connection, worker::ShapeUse use, int to_rank,
           std::int64_t link)
      : connection_(connection), use_(use), next_{to_rank, link} {}

  std::int64_t link() const { return next_.link; }
  /// Gives them the next id.
  std::int64_t define(const NamedTensors& tensors);
  /// That, unless they have one.
  std::int64_t id_of(const NamedTensors& tensors);

 private:
  const worker::Connection& connection_;
  worker::ShapeUse use_;
  ShapeDefinition next_;
  std::vector<ShapeDefinition> known_;
};

/// Tensors of those shapes, to be received into.
Delivery allocate(const worker::ShapeTable::Shapes& shapes, at::Device device);

/// One end of the connection between two stages. It carries lists of named tensors of any shapes
/// and types, in order, both ways. Each list goes as the id of its shapes and then its bytes.
///
/// A GPU would have to finish all its work to show the host an id. So there each list has the next
/// id, which is not sent, and its shapes go through the actors.
///
/// Sends never wait, and receives are posted ahead of need, so both overlap with computation.
class Link {
 public:
  Link(const Groups& groups, const GroupPlan& plan);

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
  struct Transfer {
    std::vector<comm::Work> works;
    Delivery content;
    std::int64_t id = 0;
  };

  void post_id_receive();
  /// Once an id has arrived: posts the receives that it calls for, unless its shapes are still
  /// unknown at the deadline.
  bool post_tensor_receives(comm::Clock::time_point deadline);

  const Groups& groups_;
  const GroupPlan& plan_;
  comm::Group& group_;
  at::Device device_;
  bool sends_ids_;
  int peer_;

  ShapeIds ids_;
  std::deque<Transfer> sending_;

  int expected_ = 0;
  std::int64_t incoming_id_ = 0;
  std::optional<comm::Work> id_receive_;
  std::deque<Transfer> receiving_;
};

}  // namespace troupe::training
