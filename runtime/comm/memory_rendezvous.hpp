#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>

#include "messages/text.hpp"
#include "runtime/comm/error.hpp"
#include "runtime/comm/rendezvous.hpp"

namespace troupe::comm {

/// A rendezvous for ranks that are threads of one process.
class MemoryRendezvous final : public Rendezvous {
 public:
  void set(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    values_.emplace(key, value);
    changed_.notify_all();
  }

  std::string get(const std::string& key, Clock::time_point deadline,
                  const std::stop_token& stop) override {
    std::unique_lock lock(mutex_);
    if (changed_.wait_until(lock, stop, deadline, [&] { return values_.contains(key); })) {
      return values_.at(key);
    }
    throw Error(stop.stop_requested() ? Error::Kind::aborted : Error::Kind::timed_out,
                "no rank has set " + quote(key));
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, std::string> values_;
};

}  // namespace troupe::comm
