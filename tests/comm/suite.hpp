#pragma once

// The conformance suite: what every backend's groups must do, wherever their memory lives.
// Every rank of a group calls the same function. A failure throws, naming the rank and the case.

#include <cstddef>
#include <memory>

#include "runtime/comm/group.hpp"

namespace troupe::comm::suite {

/// The memory that a group works on. Copies are complete when they return.
class Memory {
 public:
  virtual ~Memory() = default;

  /// `bytes` is never 0.
  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;
  virtual void upload(void* to, const void* from_host, std::size_t bytes) = 0;
  virtual void download(void* to_host, const void* from, std::size_t bytes) = 0;
};

/// Ordinary memory, for CPU groups.
Memory& host_memory();

struct Options {
  /// The float32 elements in the largest buffer: more than a transport moves at once.
  std::size_t large_count = 1'200'007;
};

/// Every operation, type and reduction on sizes of 0, 1, odd counts and `large_count`; operations
/// in place and in flight together; bad arguments. The group stays usable.
void check_operations(Group& group, Memory& memory, const Options& options = {});

// The cases below need two ranks or more, and end the group. Keep every rank's group alive until
// all ranks have returned.

enum class Mismatch { kind, count, type, reduction, root };

/// The last rank makes another call than the rest. All get an error that names both calls.
void check_mismatch(Group& group, Memory& memory, Mismatch mismatch);

/// The last rank makes no call. The rest get an error that names it. Give the group a short
/// timeout.
void check_timeout(Group& group, Memory& memory);

/// The last rank makes no call, and another thread aborts each of the rest while it waits. That
/// operation fails, and so does every later one.
void check_abort(Group& group, Memory& memory);

}  // namespace troupe::comm::suite
