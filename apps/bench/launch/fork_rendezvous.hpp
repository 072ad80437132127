#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/comm/rendezvous.hpp"
#include "runtime/os/descriptor.hpp"

namespace troupe::bench {

/// A rendezvous for a process and the children that it forks afterwards: a nameless file to which
/// each appends its entries.
class ForkRendezvous final : public comm::Rendezvous {
 public:
  ForkRendezvous();

  void set(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key, comm::Clock::time_point deadline,
                  const std::stop_token& stop) override;
  std::optional<std::string> find(const std::string& key);

 private:
  os::Descriptor file_;
  std::mutex mutex_;
  off_t read_bytes_ = 0;
  std::map<std::string, std::string> values_;
};

}  // namespace troupe::bench
