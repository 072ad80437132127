#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "runtime/comm/error.hpp"
#include "runtime/device/device.hpp"
#include "tests/comm/suite.hpp"

namespace troupe::gpu_test {

/// No test waits this long unless it has failed.
inline constexpr std::chrono::seconds generous{90};

/// One rank of a test, on a real GPU or on the stand-in. It is also that device's memory.
class Rank final : public comm::suite::Memory {
 public:
  using Allocator = std::function<std::shared_ptr<std::byte>(std::size_t bytes)>;

  Rank(int index, int size, std::shared_ptr<comm::Rendezvous> rendezvous, device::Device& device,
       Allocator allocator);

  int index() const { return index_; }
  int size() const { return size_; }
  bool is_last() const { return index_ == size_ - 1; }
  device::Device& device() const { return device_; }

  /// For a new group of all ranks. All must call this, and `meet`, in one order.
  comm::GroupOptions options();
  std::unique_ptr<comm::Group> connect(const comm::GroupOptions& options) const;
  std::unique_ptr<comm::Group> connect() { return connect(options()); }
  /// A barrier and a vote that do not use the GPU.
  void meet() { all_agree(true); }
  bool all_agree(bool yes);
  void synchronize() const { device_.synchronize(comm::Clock::now() + generous, {}); }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override { return allocator_(bytes); }
  void upload(void* to, const void* from_host, std::size_t bytes) override;
  void download(void* to_host, const void* from, std::size_t bytes) override;

 private:
  std::string next_key();
  std::byte* staging(std::size_t bytes);

  int index_;
  int size_;
  std::shared_ptr<comm::Rendezvous> rendezvous_;
  device::Device& device_;
  Allocator allocator_;
  int keys_ = 0;
  std::shared_ptr<std::byte> staging_;
  std::size_t staging_bytes_ = 0;
};

/// The error that `action` throws. Throws if there is none.
comm::Error error_of(const std::function<void()>& action);

}  // namespace troupe::gpu_test
