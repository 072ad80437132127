#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

#include "runtime/comm/buffer.hpp"

namespace troupe::comm {

enum class CallKind : std::uint16_t {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  gather,
  scatter,
  reduce_scatter,
  all_to_all,
  send,
  recv,
  barrier,
};

/// What ranks must agree on about one call. It travels between them as its bytes.
struct Call {
  CallKind kind = CallKind::barrier;
  DataType type = DataType::uint8;
  Reduction reduction = Reduction::sum;
  std::int32_t peer = 0;    ///< the root, or the other end of a send or a receive
  std::uint64_t count = 0;  ///< elements in one block, where a buffer has a block for each rank

  bool operator==(const Call&) const = default;
  std::size_t bytes() const { return count * size_of(type); }
  bool is_collective() const { return kind != CallKind::send && kind != CallKind::recv; }
};
static_assert(std::has_unique_object_representations_v<Call>);

/// A call with this rank's buffers. They are the same for a call that works in place, and null
/// where the rank has none.
struct Request {
  Call call;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
};

std::string_view name_of(CallKind kind);

/// For example "reduce(1000 float32, sum, root 2)".
std::string describe(const Call& call);

/// Throws a mismatch that names both ranks and both calls, unless they are the same collective or
/// a send and a receive of the same elements.
void check_match(int rank, const Call& call, int other_rank, const Call& other_call);

/// `check_match` over one collective call from each rank. Every rank gets the same error.
void check_match(std::span<const Call> calls_by_rank);

}  // namespace troupe::comm
