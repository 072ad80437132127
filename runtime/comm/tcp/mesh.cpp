#include "runtime/comm/tcp/mesh.hpp"

#include <algorithm>
#include <cstring>

#include <poll.h>
#include <sys/eventfd.h>

#include "messages/text.hpp"
#include "runtime/comm/tcp/streams.hpp"

namespace troupe::comm::tcp {
namespace {

using namespace std::chrono_literals;

/// A live process answers from its mesh's thread, whatever the rest of it is doing.
constexpr auto roll_call_time = 500ms;
/// Peers read all the time, so only a slow link or a frozen peer holds last words up this long.
constexpr auto farewell_time = 200ms;

template <class Plain>
std::span<const std::byte> bytes_of(const Plain& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <class Plain>
Plain from_bytes(std::span<const std::byte> bytes) {
  Plain value;
  std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof value));
  return value;
}

}  // namespace

Mesh::Mesh(const GroupOptions& options, Clock::time_point deadline,
           std::function<void(const Error&)> on_failure)
    : rank_(options.rank),
      on_failure_(std::move(on_failure)),
      waker_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
      positions_(options.hosts.size()) {
  if (waker_.number() < 0) throw aborted_error(rank_, std::strerror(errno));
  positions_[rank_].emplace();
  if (!options.gateway) {
    try {
      own_gateway_.emplace(net::Key::derive(options.id)).endpoint_at(options.address);
    } catch (const InputError& error) {
      throw std::invalid_argument(concat("rank ", rank_, ' ', error.what()));
    }
  }
  net::Gateway& gateway = options.gateway ? *options.gateway : own_gateway_.value();
  for (auto& [peer, stream] : connect_streams(options, gateway, deadline))
    lines_.try_emplace(peer, std::move(stream), std::bind_front(&Mesh::take_note, this, peer));
}

void Mesh::start() { thread_ = std::jthread(std::bind_front(&Mesh::move_bytes, this)); }

void Mesh::stop() { thread_ = {}; }

void Mesh::wake() const { ::eventfd_write(waker_.number(), 1); }

void Mesh::move_bytes(const std::stop_token& stop) {
  const std::stop_callback on_stop(stop, [this] { wake(); });
  // By rank, with the waker in this rank's own place.
  std::vector<pollfd> waits(size(), {.fd = -1, .revents = POLLIN});
  waits[rank_] = {waker_.number(), POLLIN};
  std::vector<bool> has_more(size());  // TLS may have read it from the socket already
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    bool can_go_on = false;
    for (auto& [peer, line] : lines_) {
      if (has_more[peer] || (waits[peer].revents & ~POLLOUT) != 0) has_more[peer] = line.read();
      line.write();
      if (!line.is_open() && first_gone_ < 0) first_gone_ = peer;
      can_go_on = can_go_on || (has_more[peer] && line.wants_to_read());
      const int events =
          (line.wants_to_read() ? POLLIN : 0) | (line.wants_to_write() ? POLLOUT : 0);
      waits[peer] = {events != 0 ? line.socket() : -1, static_cast<short>(events)};
    }
    const std::optional<Error> heard = heard_;
    lock.unlock();
    changed_.notify_all();
    if (heard) return on_failure_(*heard);

    ::poll(waits.data(), waits.size(), can_go_on ? 0 : -1);
    if (eventfd_t wakes = 0; waits[rank_].revents != 0) ::eventfd_read(waker_.number(), &wakes);
  }
}

void Mesh::take_note(int peer, int tag, std::span<const std::byte> bytes) {
  if (tag == last_words_tag && !heard_) heard_ = from_bytes<LastWords>(bytes).heard();
  if (tag == roll_call_tag)
    lines_.at(peer).send_note(position_tag, bytes_of(positions_[rank_].value()));
  if (tag == position_tag) positions_[peer] = from_bytes<Position>(bytes);
}

Error Mesh::loss_of(int peer) const {
  if (heard_) return *heard_;
  if (lines_.at(peer).was_tampered_with()) {
    return {Error::Kind::peer_failed,
            concat("a message between ranks ", rank_, " and ", peer, " was changed on its way")};
  }
  Error error = lost_peer_error(rank_, peer);
  if (first_gone_ < 0 || first_gone_ == peer) return error;
  return {error.kind(), concat(error.what(), "; rank ", first_gone_, " had gone before it")};
}

void Mesh::fail(const Error& error) {
  const LastWords words(error);
  const auto limit = Clock::now() + farewell_time;
  const std::scoped_lock lock(mutex_);
  for (auto& [peer, line] : lines_) line.send_last_note(last_words_tag, bytes_of(words));
  const auto is_flushing = [](auto& entry) { return entry.second.is_flushing(); };
  while (std::ranges::count_if(lines_, is_flushing) > 0 && Clock::now() < limit)
    std::this_thread::sleep_for(200us);
  for (auto& [peer, line] : lines_) line.close();
  changed_.notify_all();
}

void Mesh::begin_collective(const Call& call) {
  const std::scoped_lock lock(mutex_);
  positions_[rank_] = Position{call, positions_[rank_].value().collectives + 1};
}

std::vector<std::optional<Position>> Mesh::call_the_roll() {
  std::unique_lock lock(mutex_);
  for (auto& [peer, line] : lines_) line.send_note(roll_call_tag, {});
  wake();
  changed_.wait_for(lock, roll_call_time, [this] {
    return std::ranges::all_of(lines_, [this](const auto& entry) {
      return positions_[entry.first] || !entry.second.is_open();
    });
  });
  return positions_;
}

void Batch::add(decltype(&Line::send) start, int peer, void* data, std::size_t bytes) {
  if (bytes == 0) return;
  const auto transfer =
      std::make_shared<Transfer>(Transfer{{static_cast<std::byte*>(data), bytes}});
  transfers_.emplace_back(peer, transfer);
  const std::scoped_lock lock(mesh_.mutex_);
  Line& line = mesh_.lines_.at(peer);
  const bool was_idle = !line.wants_to_write();
  const bool was_reading = line.wants_to_read();
  (line.*start)(tag_, transfer);
  if (was_idle) line.write();  // which spares a small message the wait for the thread
  if ((was_idle && line.wants_to_write()) || !was_reading) mesh_.wake();
}

void Batch::wait() {
  std::unique_lock lock(mesh_.mutex_);
  for (;; mesh_.changed_.wait(lock)) {
    std::erase_if(transfers_, [](const auto& entry) { return entry.second->is_complete; });
    if (transfers_.empty()) return;
    for (const auto& [peer, transfer] : transfers_) {
      if (mesh_.lines_.at(peer).is_open()) continue;
      const Error error = mesh_.loss_of(peer);
      lock.unlock();
      mesh_.on_failure_(error);
      throw Error(error);
    }
  }
}

}  // namespace troupe::comm::tcp
