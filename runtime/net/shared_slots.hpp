#pragma once

// Memory that the two ends of a local connection share. A message is left in a slot, and only the
// slot's number goes through the socket, where the kernel would clear pages and copy it twice.

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "runtime/os/descriptor.hpp"

namespace troupe::net {

/// One end's view. Nobody waits for a slot: a message that finds none goes through the socket.
class SharedSlots {
 public:
  static constexpr std::size_t count = 4;  ///< in each direction
  static constexpr std::size_t bytes_each = 4 << 20;

  enum class End { caller, callee };

  /// Only what messages have touched takes memory. It is no descriptor if the system refuses.
  static os::Descriptor make_memory();
  /// Nothing if it cannot be mapped.
  static std::optional<SharedSlots> in(const os::Descriptor& memory, End end);

  /// Takes one to send so many bytes in, and gives its number.
  std::optional<std::size_t> take(std::size_t bytes);
  std::span<std::byte> outgoing(std::size_t number);
  std::span<const std::byte> incoming(std::size_t number) const;
  /// Once an incoming one has been read.
  void give_back(std::size_t number);

 private:
  struct Memory;

  SharedSlots(std::shared_ptr<Memory> shared, End end);

  std::shared_ptr<Memory> shared_;
  std::size_t own_side_;
};

}  // namespace troupe::net
