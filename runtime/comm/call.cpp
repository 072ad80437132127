#include "runtime/comm/call.hpp"

#include <array>

#include "messages/text.hpp"
#include "runtime/comm/failure.hpp"

namespace troupe::comm {
namespace {

std::string arguments_of(const Call& call) {
  auto elements = concat(call.count, ' ', name_of(call.type));
  const auto reduction = name_of(call.reduction);
  switch (call.kind) {
    case CallKind::all_reduce:
      return concat(elements, ", ", reduction);
    case CallKind::reduce:
      return concat(elements, ", ", reduction, ", root ", call.peer);
    case CallKind::broadcast:
      return concat(elements, ", root ", call.peer);
    case CallKind::all_gather:
    case CallKind::all_to_all:
      return concat(elements, " per rank");
    case CallKind::gather:
    case CallKind::scatter:
      return concat(elements, " per rank, root ", call.peer);
    case CallKind::reduce_scatter:
      return concat(elements, " per rank, ", reduction);
    case CallKind::send:
    case CallKind::recv:
      return elements;
    case CallKind::barrier:
      break;
  }
  return "";
}

bool matches(const Call& one, const Call& other) {
  if (one.is_collective() || other.is_collective()) return one == other;
  return one.kind != other.kind && one.type == other.type && one.count == other.count;
}

}  // namespace

std::string_view name_of(CallKind kind) {
  constexpr std::array names = {"all_reduce", "reduce",  "broadcast",      "all_gather",
                                "gather",     "scatter", "reduce_scatter", "all_to_all",
                                "send",       "recv",    "barrier"};
  return names.at(static_cast<std::size_t>(kind));
}

std::string describe(const Call& call) {
  return concat(name_of(call.kind), '(', arguments_of(call), ')');
}

void check_match(int rank, const Call& call, int other_rank, const Call& other_call) {
  if (!matches(call, other_call)) throw mismatch_error(rank, call, other_rank, other_call);
}

void check_match(std::span<const Call> calls_by_rank) {
  for (std::size_t rank = 1; rank < calls_by_rank.size(); ++rank) {
    check_match(0, calls_by_rank[0], static_cast<int>(rank), calls_by_rank[rank]);
  }
}

}  // namespace troupe::comm
