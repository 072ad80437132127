#include "tests/gpu/support/rank.hpp"

#include <cstring>
#include <stdexcept>

#include "messages/text.hpp"

namespace troupe::gpu_test {

Rank::Rank(int index, int size, std::shared_ptr<comm::Rendezvous> rendezvous,
           device::Device& device, Allocator allocator)
    : index_(index),
      size_(size),
      rendezvous_(std::move(rendezvous)),
      device_(device),
      allocator_(std::move(allocator)) {}

comm::GroupOptions Rank::options() {
  const auto key = next_key();
  if (index_ == 0) rendezvous_->set(key, device_.backend().create_id());
  return {.id = rendezvous_->get(key, comm::Clock::now() + generous, {}),
          .rank = index_,
          .hosts = std::vector<std::string>(size_, "host"),
          .rendezvous = rendezvous_,
          .timeout = generous};
}

std::unique_ptr<comm::Group> Rank::connect(const comm::GroupOptions& options) const {
  return device_.backend().connect(options);
}

bool Rank::all_agree(bool yes) {
  const auto key = next_key();
  rendezvous_->set(concat(key, index_), yes ? "yes" : "no");
  for (int peer = 0; peer < size_; ++peer) {
    yes &= rendezvous_->get(concat(key, peer), comm::Clock::now() + generous, {}) == "yes";
  }
  return yes;
}

void Rank::upload(void* to, const void* from_host, std::size_t bytes) {
  device_.upload(to, std::memcpy(staging(bytes), from_host, bytes), bytes);
  synchronize();
}

void Rank::download(void* to_host, const void* from, std::size_t bytes) {
  device_.download(staging(bytes), from, bytes);
  synchronize();
  std::memcpy(to_host, staging_.get(), bytes);
}

std::string Rank::next_key() { return concat("test/", keys_++, '/'); }

std::byte* Rank::staging(std::size_t bytes) {
  if (bytes > staging_bytes_) {
    staging_bytes_ = bytes;
    staging_ = device_.allocate_host(bytes);
  }
  return staging_.get();
}

comm::Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const comm::Error& error) {
    return error;
  }
  throw std::runtime_error("what had to fail ended well");
}

}  // namespace troupe::gpu_test
