#include "runtime/net/channel.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <thread>

#include <poll.h>
#include <sys/socket.h>

#include "messages/text.hpp"

namespace troupe::net {
namespace {

constexpr std::uint64_t longest_message = 1 << 20;
constexpr std::uint64_t block_bytes = 1 << 20;

/// What comes before a message, or in its place.
struct Label {
  std::uint64_t size = 0;
  std::int64_t slot = -1;
};

/// The buffer never shrinks, as growing fills it.
std::span<std::byte> room_in(std::vector<std::byte>& buffer, std::size_t size) {
  if (buffer.size() < size) buffer.resize(size);
  return std::span(buffer).first(size);
}

/// Whether a call that gave `count` has only to wait. Throws if the connection has ended.
bool must_wait(ssize_t count) {
  if (count > 0) return false;
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return true;
  throw PeerError("the connection closed");
}

}  // namespace

void Channel::go_local(os::Descriptor socket, std::optional<SharedSlots> shared_slots) {
  link_.socket = std::move(socket);
  shared_slots_ = std::move(shared_slots);
}

void Channel::throw_if_cancelled() const {
  if (is_cancelled_ && is_cancelled_()) throw PeerError("the transfer was called off");
}

void Channel::wait_for(short event) const {
  const int slice_ms = is_cancelled_ ? 10 : 1000;
  pollfd socket{link_.socket.number(), event};
  // Counted, not read off the clock, so that a pause of our own is not held against the peer.
  for (Seconds waited{}; ::poll(&socket, 1, slice_ms) <= 0;) {
    throw_if_cancelled();
    if (waited += std::chrono::milliseconds(slice_ms); waited < timeout_) continue;
    throw PeerError(concat(link_.peer_address, " did nothing for ", timeout_.count(), " s"));
  }
}

void Channel::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::send(link_.socket.number(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    must_wait(count) ? wait_for(POLLOUT) : void(bytes = bytes.subspan(count));
  }
}

void Channel::read(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::recv(link_.socket.number(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    must_wait(count) ? wait_for(POLLIN) : void(bytes = bytes.subspan(count));
  }
}

std::uint64_t Channel::read_number() {
  std::uint64_t number = 0;
  read(std::as_writable_bytes(std::span(&number, 1)));
  return number;
}

void Channel::send(const Words& words) {
  std::string message;
  const auto add_number = [&](std::uint64_t number) {
    message.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  add_number(words.size());
  for (const std::string& word : words) {
    add_number(word.size());
    message += word;
  }
  write(std::as_bytes(std::span(message)));
}

Channel::Words Channel::receive() {
  std::uint64_t room = longest_message;
  const auto read_size = [&](std::uint64_t unit_bytes) {
    const std::uint64_t size = read_number();
    if (size > room / unit_bytes) throw PeerError(link_.peer_address + " sent too long a message");
    room -= size * unit_bytes;
    return size;
  };
  Words words(read_size(sizeof(std::string)));
  for (std::string& word : words) {
    word.resize(read_size(1));
    read(std::as_writable_bytes(std::span(word)));
  }
  return words;
}

void Channel::send_in_place(std::size_t size,
                            const std::function<void(std::span<std::byte>)>& pack) {
  Label label{size};
  if (const auto slot = shared_slots_ ? shared_slots_->take(size) : std::nullopt) {
    pack(shared_slots_->outgoing(*slot).first(size));
    label.slot = static_cast<std::int64_t>(*slot);
    return write(std::as_bytes(std::span(&label, 1)));
  }
  const std::span whole = room_in(sent_, sizeof label + size);
  std::memcpy(whole.data(), &label, sizeof label);
  pack(whole.subspan(sizeof label));
  write(whole);
}

void Channel::receive_in_place(std::size_t longest,
                               const std::function<void(std::span<const std::byte>)>& unpack) {
  Label label;
  read(std::as_writable_bytes(std::span(&label, 1)));
  if (label.size > longest) throw PeerError(link_.peer_address + " sent too long a message");
  if (label.slot < 0) {
    const std::span message = room_in(received_, label.size);
    read(message);
    return unpack(message);
  }
  const auto slot = static_cast<std::size_t>(label.slot);
  if (!shared_slots_ || slot >= SharedSlots::count || label.size > SharedSlots::bytes_each)
    throw PeerError(link_.peer_address + " named a slot that does not exist");
  unpack(shared_slots_->incoming(slot).first(label.size));
  shared_slots_->give_back(slot);
}

void Channel::send_file(const os::Path& file) {
  const os::MappedFile contents(file);
  write_number(contents.bytes().size());
  for (auto left = contents.bytes(); !left.empty();) {
    throw_if_cancelled();
    const std::size_t count = std::min<std::size_t>(left.size(), block_bytes);
    write(left.first(count));
    left = left.subspan(count);
  }
}

// All of it is read even if it cannot be written, so that the sender can be told why.
void Channel::receive_file(const os::Path& file) {
  std::optional<os::OutputFile> output;
  std::exception_ptr failure;
  const auto unless_failed = [&](const auto& step) {
    try {
      if (!failure) step();
    } catch (const std::system_error&) {
      failure = std::current_exception();
      std::error_code ignored;
      std::filesystem::remove(file, ignored);
      output.reset();
    }
  };
  unless_failed([&] { output.emplace(file, os::OutputFile::Mode::truncate); });
  std::vector<std::byte> block;
  for (std::uint64_t left = read_number(); left > 0; left -= block.size()) {
    throw_if_cancelled();
    block.resize(std::min(left, block_bytes));
    read(block);
    unless_failed([&] { output->write(block); });
  }
  unless_failed([&] { output->sync(); });
  if (failure) std::rethrow_exception(failure);
}

std::function<void(Link)> on_own_thread(std::function<void(Channel&)> serve, Seconds timeout) {
  return [serve = std::move(serve), timeout](Link link) {
    std::thread([serve, channel = Channel(std::move(link), timeout)]() mutable {
      try {
        serve(channel);
      } catch (const std::exception&) {  // the peer sees the connection close, and says so
      }
    }).detach();
  };
}

}  // namespace troupe::net
