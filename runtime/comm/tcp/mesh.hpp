#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "runtime/comm/backend.hpp"
#include "runtime/comm/failure.hpp"
#include "runtime/comm/tcp/line.hpp"
#include "runtime/net/gateway.hpp"

namespace troupe::comm::tcp {

/// The tags below `first_free_tag` have fixed uses.
enum Tag : int {
  last_words_tag = -3,
  roll_call_tag,
  position_tag,
  collective_check_tag,
  send_check_tag,
  first_free_tag,
};

/// Where a rank has got to: its latest collective, and how many it has begun.
struct Position {
  Call call;
  std::uint64_t collectives = 0;
};

/// A rank's lines to all the others, and the thread that moves their bytes. Every wait ends when
/// its peer does, a failing rank tells the others why, and a rank can ask the others where they
/// are.
class Mesh {
 public:
  /// `on_failure` is called, on any thread, when a peer fails or is lost. It must return only once
  /// `fail` has.
  Mesh(const GroupOptions& options, Clock::time_point deadline,
       std::function<void(const Error&)> on_failure);
  ~Mesh() { stop(); }

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(lines_.size()) + 1; }

  // The thread runs between these two.
  void start();
  void stop();

  /// Tells the peers, closes the connections and ends every wait. Call it once.
  void fail(const Error& error);

  void begin_collective(const Call& call);
  /// By rank; empty for a peer that is frozen or gone.
  std::vector<std::optional<Position>> call_the_roll();

 private:
  friend class Batch;

  void move_bytes(const std::stop_token& stop);
  void wake() const;
  void take_note(int peer, int tag, std::span<const std::byte> bytes);
  /// Why a peer's line is closed.
  Error loss_of(int peer) const;

  const int rank_;
  const std::function<void(const Error&)> on_failure_;
  std::optional<net::Gateway> own_gateway_;
  os::Descriptor waker_;

  std::mutex mutex_;  ///< of all below
  std::condition_variable changed_;
  std::map<int, Line> lines_;                       ///< by rank
  std::vector<std::optional<Position>> positions_;  ///< this rank's own, and the others' answers
  std::optional<Error> heard_;                      ///< the first last words
  int first_gone_ = -1;
  std::jthread thread_;
};

/// Transfers that progress together. Empty ones are left out, at both ends.
class Batch {
 public:
  Batch(Mesh& mesh, int tag) : mesh_(mesh), tag_(tag) {}

  void send(int peer, const void* data, std::size_t bytes) {
    add(&Line::send, peer, const_cast<void*>(data), bytes);
  }
  void recv(int peer, void* data, std::size_t bytes) { add(&Line::recv, peer, data, bytes); }
  /// Blocks until all are complete. Throws `Error` if a peer is lost or the mesh fails, and no
  /// buffer is touched after that.
  void wait();

 private:
  void add(decltype(&Line::send) start, int peer, void* data, std::size_t bytes);

  Mesh& mesh_;
  int tag_;
  std::vector<std::pair<int, std::shared_ptr<Transfer>>> transfers_;  ///< with their peers
};

}  // namespace troupe::comm::tcp
