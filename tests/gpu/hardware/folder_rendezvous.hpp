#pragma once

#include <filesystem>

#include "runtime/comm/rendezvous.hpp"

namespace troupe::gpu_test {

/// A rendezvous for forked processes: a file for each key, in a temporary folder of its own.
class FolderRendezvous final : public comm::Rendezvous {
 public:
  FolderRendezvous();
  FolderRendezvous(const FolderRendezvous&) = delete;
  FolderRendezvous& operator=(const FolderRendezvous&) = delete;
  ~FolderRendezvous() override;

  void set(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key, comm::Clock::time_point deadline,
                  const std::stop_token& stop) override;

 private:
  std::filesystem::path file_of(const std::string& key) const;

  std::filesystem::path folder_;
};

}  // namespace troupe::gpu_test
