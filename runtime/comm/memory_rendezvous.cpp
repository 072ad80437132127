#include "runtime/comm/memory_rendezvous.hpp"

#include "messages/text.hpp"
#include "runtime/comm/error.hpp"

namespace troupe::comm {

void MemoryRendezvous::set(const std::string& key, const std::string& value) {
  const std::lock_guard lock(mutex_);
  values_.emplace(key, value);
  changed_.notify_all();
}

std::string MemoryRendezvous::get(const std::string& key, Clock::time_point deadline,
                                  const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (changed_.wait_until(lock, stop, deadline, [&] { return values_.contains(key); })) {
    return values_.at(key);
  }
  throw Error(stop.stop_requested() ? Error::Kind::aborted : Error::Kind::timed_out,
              "no rank has set " + quote(key));
}

}  // namespace troupe::comm
