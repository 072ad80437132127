#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <string>

#include "runtime/comm/rendezvous.hpp"

namespace troupe::comm {

/// A rendezvous for ranks that are threads of one process.
class MemoryRendezvous final : public Rendezvous {
 public:
  void set(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key, Clock::time_point deadline,
                  const std::stop_token& stop) override;

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<std::string, std::string> values_;
};

}  // namespace troupe::comm
