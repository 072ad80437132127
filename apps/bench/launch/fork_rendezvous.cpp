#include "apps/bench/launch/fork_rendezvous.hpp"

#include <cerrno>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <sys/mman.h>

#include "messages/text.hpp"
#include "runtime/comm/error.hpp"

namespace troupe::bench {
namespace {

/// What precedes the key and the value of an entry.
struct Sizes {
  std::size_t key;
  std::size_t value;
};

[[noreturn]] void fail() {
  throw std::system_error(errno, std::generic_category(), "the rendezvous failed");
}

}  // namespace

ForkRendezvous::ForkRendezvous() : file_(::memfd_create("troupe-rendezvous", MFD_CLOEXEC)) {
  if (file_.number() < 0 || ::fcntl(file_.number(), F_SETFL, O_APPEND) != 0) fail();
}

void ForkRendezvous::set(const std::string& key, const std::string& value) {
  const Sizes sizes = {key.size(), value.size()};
  const auto entry =
      std::string(reinterpret_cast<const char*>(&sizes), sizeof(sizes)) + key + value;
  if (::write(file_.number(), entry.data(), entry.size()) != std::ssize(entry)) fail();
}

std::string ForkRendezvous::get(const std::string& key, comm::Clock::time_point deadline,
                                const std::stop_token& stop) {
  using Kind = comm::Error::Kind;
  for (;;) {
    if (auto value = find(key)) return std::move(*value);
    if (stop.stop_requested() || comm::Clock::now() >= deadline) {
      throw comm::Error(stop.stop_requested() ? Kind::aborted : Kind::timed_out,
                        "no rank has set " + quote(key));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

std::optional<std::string> ForkRendezvous::find(const std::string& key) {
  constexpr auto head_bytes = static_cast<ssize_t>(sizeof(Sizes));
  const std::lock_guard lock(mutex_);
  Sizes sizes = {};
  while (::pread(file_.number(), &sizes, head_bytes, read_bytes_) == head_bytes) {
    std::string body(sizes.key + sizes.value, '\0');
    const auto got = ::pread(file_.number(), body.data(), body.size(), read_bytes_ + head_bytes);
    if (got != std::ssize(body)) break;  // still being written
    values_.emplace(body.substr(0, sizes.key), body.substr(sizes.key));
    read_bytes_ += head_bytes + got;
  }
  const auto entry = values_.find(key);
  return entry == values_.end() ? std::nullopt : std::optional(entry->second);
}

}  // namespace troupe::bench
