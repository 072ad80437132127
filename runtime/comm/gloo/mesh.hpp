#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "runtime/comm/failure.hpp"
#include "runtime/comm/gloo/wire.hpp"

namespace troupe::comm::gloo {

/// The tags below `first_free_tag` have fixed uses.
enum Tag : int {
  last_words_tag = Wire::reserved_tag + 1,
  roll_call_tag,
  collective_check_tag,
  send_check_tag,
  first_free_tag,
};

/// Where a rank has got to: its latest collective, and how many it has begun.
struct Position {
  Call call;
  std::uint64_t collectives = 0;
};

/// A rank's connections, with what Gloo lacks: every wait ends when its peer does, a failing rank
/// tells the others why, and a rank can ask the others where they are.
class Mesh {
 public:
  /// `on_last_words` is called, on a thread of the mesh, with the error of a peer that failed.
  Mesh(const GroupOptions& options, Clock::time_point deadline,
       std::function<void(const Error&)> on_last_words);
  ~Mesh();

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(peers_.size()); }

  /// Starts calling `on_last_words`, until `stop_watching` returns.
  void start_watching();
  void stop_watching();

  /// Tells the peers, closes the connections and ends every wait. Call it once.
  void fail(const Error& error);

  void begin_collective(const Call& call);
  Position position() const;
  /// By rank; empty for a peer that is frozen or gone. It can be asked once.
  std::vector<std::optional<Position>> call_the_roll();

 private:
  friend class Batch;

  struct Peer {
    LastWords last_words;
    Position position;
    std::unique_ptr<Transfer> hearing;    // of its last words
    std::unique_ptr<Transfer> answering;  // its roll call
    std::unique_ptr<Transfer> asking;
    std::jthread watcher;
    bool heard_out = false;  // its watcher has no more to do
  };

  struct InFlight {
    int peer;
    std::unique_ptr<Transfer> transfer;
  };

  void watch(int peer);
  [[noreturn]] void give_up_on(int peer);

  int rank_;
  std::function<void(const Error&)> on_last_words_;
  LastWords last_words_;
  Position position_;
  std::unique_ptr<Wire> wire_;
  std::vector<Peer> peers_;

  mutable std::mutex mutex_;
  std::list<InFlight> in_flight_;
  std::condition_variable changed_;
  int first_gone_ = -1;
  bool failed_ = false;
};

/// Transfers that progress together. Empty ones are left out, at both ends.
class Batch {
 public:
  Batch(Mesh& mesh, int tag) : mesh_(mesh), tag_(tag) {}
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch();

  void send(int peer, const void* data, std::size_t bytes);
  void recv(int peer, void* data, std::size_t bytes);
  /// Blocks until all are complete. These calls throw `Error` if a peer is lost or the mesh fails.
  void wait();

 private:
  void add(int peer, std::unique_ptr<Transfer> transfer);
  void clear();

  Mesh& mesh_;
  int tag_;
  std::vector<std::list<Mesh::InFlight>::iterator> entries_;
};

}  // namespace troupe::comm::gloo
