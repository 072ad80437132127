#include "runtime/comm/gloo/mesh.hpp"

#include <algorithm>
#include <atomic>

#include "messages/text.hpp"
#include "runtime/comm/joining.hpp"

namespace troupe::comm::gloo {
namespace {

using namespace std::chrono_literals;

/// A live process answers from Gloo's own thread, whatever the rest of it is doing.
constexpr auto roll_call_time = 500ms;
/// Every peer has asked for last words in advance, so only a full socket holds them up this long.
constexpr auto farewell_time = 20ms;
constexpr auto no_answer = ~std::uint64_t{0};

}  // namespace

Mesh::Mesh(const GroupOptions& options, Clock::time_point deadline,
           std::function<void(const Error&)> on_last_words)
    : rank_(options.rank),
      on_last_words_(std::move(on_last_words)),
      wire_(connect_wire(options, deadline)),
      peers_(options.hosts.size()) {
  for (int rank = 0; rank < size(); ++rank) {
    if (rank == rank_) continue;
    Peer& peer = peers_[rank];
    peer.hearing = wire_->recv(rank, last_words_tag, &peer.last_words, sizeof(LastWords));
    // Gloo holds a send back until the peer asks for it, and only then reads the bytes. So this
    // lets the peer read our position later, and costs the collectives nothing.
    peer.answering = wire_->send(rank, roll_call_tag, &position_, sizeof(Position));
    if (!peer.hearing || !peer.answering) throw lost_peer_error(rank_, rank);
  }
  // No rank may leave while another is still connecting to it.
  exchange(options, "gloo-ready", "", deadline);
}

Mesh::~Mesh() { stop_watching(); }

void Mesh::start_watching() {
  for (int rank = 0; rank < size(); ++rank) {
    if (rank != rank_) peers_[rank].watcher = std::jthread([this, rank] { watch(rank); });
  }
}

void Mesh::stop_watching() {
  for (Peer& peer : peers_) {
    if (peer.watcher.joinable()) peer.hearing->interrupt();
  }
  for (Peer& peer : peers_) peer.watcher = {};
}

void Mesh::watch(int peer) {
  if (peers_[peer].hearing->wait()) on_last_words_(peers_[peer].last_words.heard());
  const std::lock_guard lock(mutex_);
  if (first_gone_ < 0) first_gone_ = peer;
  peers_[peer].heard_out = true;
  for (const auto& entry : in_flight_) {
    if (entry.peer == peer) entry.transfer->interrupt();
  }
  changed_.notify_all();
}

void Mesh::give_up_on(int peer) {
  // Its last words, if it left any, are the better error; its watcher is about to deliver them.
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return peers_[peer].heard_out || failed_; });
  const auto error = lost_peer_error(rank_, peer);
  if (first_gone_ < 0 || first_gone_ == peer) throw Error(error);
  throw Error(error.kind(), concat(error.what(), "; rank ", first_gone_, " had gone before it"));
}

void Mesh::fail(const Error& error) {
  last_words_ = LastWords(error);
  std::vector<std::unique_ptr<Transfer>> farewells;
  for (int rank = 0; rank < size(); ++rank) {
    if (rank == rank_) continue;
    farewells.push_back(wire_->send(rank, last_words_tag, &last_words_, sizeof(LastWords)));
  }
  const auto limit = Clock::now() + farewell_time;
  for (const auto& farewell : farewells) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(limit - Clock::now());
    if (farewell) farewell->wait_or_close(std::max(left, an_instant));
  }
  wire_->close();

  const std::lock_guard lock(mutex_);
  failed_ = true;
  for (const auto& entry : in_flight_) entry.transfer->interrupt();
  changed_.notify_all();
}

void Mesh::begin_collective(const Call& call) {
  const std::lock_guard lock(mutex_);
  position_ = {call, position_.collectives + 1};
}

Position Mesh::position() const {
  const std::lock_guard lock(mutex_);
  return position_;
}

std::vector<std::optional<Position>> Mesh::call_the_roll() {
  for (int rank = 0; rank < size(); ++rank) {
    if (rank == rank_) continue;
    Peer& peer = peers_[rank];
    peer.position.collectives = no_answer;
    peer.asking = wire_->recv(rank, roll_call_tag, &peer.position, sizeof(Position));
  }
  // Gloo has no wait that can expire and leave the connections open, so watch the bytes land.
  const auto has_answered = [](Peer& peer) {
    return std::atomic_ref(peer.position.collectives).load() != no_answer;
  };
  const auto limit = Clock::now() + roll_call_time;
  while (!std::all_of(peers_.begin(), peers_.end(), has_answered) && Clock::now() < limit) {
    std::unique_lock lock(mutex_);
    if (changed_.wait_for(lock, 1ms, [&] { return failed_; })) break;
  }

  std::vector<std::optional<Position>> positions(peers_.size());
  for (int rank = 0; rank < size(); ++rank) {
    if (has_answered(peers_[rank])) positions[rank] = peers_[rank].position;
  }
  positions[rank_] = position();
  return positions;
}

Batch::~Batch() { clear(); }

void Batch::send(int peer, const void* data, std::size_t bytes) {
  if (bytes > 0) add(peer, mesh_.wire_->send(peer, tag_, data, bytes));
}

void Batch::recv(int peer, void* data, std::size_t bytes) {
  if (bytes > 0) add(peer, mesh_.wire_->recv(peer, tag_, data, bytes));
}

void Batch::wait() {
  for (const auto& entry : entries_) {
    // A peer that has finished may close its group while its last bytes are being collected here.
    if (!entry->transfer->wait() && !entry->transfer->wait_or_close(an_instant)) {
      mesh_.give_up_on(entry->peer);
    }
  }
  clear();
}

void Batch::add(int peer, std::unique_ptr<Transfer> transfer) {
  if (!transfer) mesh_.give_up_on(peer);
  const std::lock_guard lock(mesh_.mutex_);
  if (mesh_.failed_ || mesh_.peers_[peer].heard_out) transfer->interrupt();
  entries_.push_back(mesh_.in_flight_.insert(mesh_.in_flight_.end(), {peer, std::move(transfer)}));
}

void Batch::clear() {
  const std::lock_guard lock(mesh_.mutex_);
  for (const auto& entry : entries_) mesh_.in_flight_.erase(entry);
  entries_.clear();
}

}  // namespace troupe::comm::gloo
