#include "runtime/comm/basic_group.hpp"

#include <cstdint>
#include <stdexcept>

#include "messages/text.hpp"

namespace troupe::comm {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const Call& call, const Parts&... cause) {
  throw std::invalid_argument(concat(name_of(call.kind), ": ", cause...));
}

Call call_of(CallKind kind, ConstBuffer block, int peer = 0, Reduction reduction = Reduction::sum) {
  return {kind, block.type, reduction, peer, block.count};
}

std::string describe(ConstBuffer buffer) { return concat(buffer.count, ' ', name_of(buffer.type)); }

std::uintptr_t address_of(ConstBuffer buffer) {
  return reinterpret_cast<std::uintptr_t>(buffer.data);
}

bool overlap(ConstBuffer one, ConstBuffer other) {
  return address_of(one) < address_of(other) + other.bytes() &&
         address_of(other) < address_of(one) + one.bytes();
}

void check_address(const Call& call, ConstBuffer buffer) {
  if (buffer.count == 0) return;
  if (buffer.data == nullptr) refuse(call, "a buffer of ", describe(buffer), " has no data");
  if (address_of(buffer) % size_of(buffer.type) != 0) {
    refuse(call, "a buffer of ", describe(buffer), " is not aligned to its type");
  }
}

}  // namespace

Work BasicGroup::all_reduce(Buffer data, Reduction reduction) {
  return submit(call_of(CallKind::all_reduce, data, 0, reduction), data, data);
}

Work BasicGroup::reduce(Buffer data, Reduction reduction, int root) {
  return submit(call_of(CallKind::reduce, data, root, reduction), data, data);
}

Work BasicGroup::broadcast(Buffer data, int root) {
  return submit(call_of(CallKind::broadcast, data, root), data, data);
}

Work BasicGroup::all_gather(ConstBuffer input, Buffer output) {
  const auto call = call_of(CallKind::all_gather, input);
  check_blocks(call, input, output);
  return submit(call, input, output);
}

Work BasicGroup::gather(ConstBuffer input, Buffer output, int root) {
  const auto call = call_of(CallKind::gather, input, root);
  if (rank_ != root) return submit(call, input, {});
  check_blocks(call, input, output);
  return submit(call, input, output);
}

Work BasicGroup::scatter(ConstBuffer input, Buffer output, int root) {
  const auto call = call_of(CallKind::scatter, output, root);
  if (rank_ != root) return submit(call, {}, output);
  check_blocks(call, output, input);
  return submit(call, input, output);
}

Work BasicGroup::reduce_scatter(ConstBuffer input, Buffer output, Reduction reduction) {
  const auto call = call_of(CallKind::reduce_scatter, output, 0, reduction);
  check_blocks(call, output, input);
  return submit(call, input, output);
}

Work BasicGroup::all_to_all(ConstBuffer input, Buffer output) {
  const auto call = call_of(CallKind::all_to_all, {nullptr, input.count / size_, input.type});
  if (input.count % size_ != 0) {
    refuse(call, describe(input), " cannot be cut into ", size_, " equal blocks");
  }
  if (input.count != output.count || input.type != output.type) {
    refuse(call, "the input is ", describe(input), " but the output is ", describe(output));
  }
  if (overlap(input, output)) refuse(call, "the input and the output overlap");
  return submit(call, input, output);
}

Work BasicGroup::send(ConstBuffer data, int peer) {
  return submit(call_of(CallKind::send, data, peer), data, {});
}

Work BasicGroup::recv(Buffer data, int peer) {
  return submit(call_of(CallKind::recv, data, peer), {}, data);
}

Work BasicGroup::barrier() { return start({}); }

Work BasicGroup::submit(const Call& call, ConstBuffer input, Buffer output) {
  if (call.peer < 0 || call.peer >= size_) {
    refuse(call, "there is no rank ", call.peer, " in a group of ", size_);
  }
  if (!call.is_collective() && call.peer == rank_) refuse(call, "rank ", rank_, " is this rank");
  if (call.type == DataType::boolean && call.reduction == Reduction::average) {
    refuse(call, "booleans have no average");
  }
  check_address(call, input);
  check_address(call, output);
  return start(
      {call, static_cast<const std::byte*>(input.data), static_cast<std::byte*>(output.data)});
}

void BasicGroup::check_blocks(const Call& call, ConstBuffer block, ConstBuffer whole) const {
  if (whole.type != block.type || whole.count != block.count * size_) {
    refuse(call, describe(whole), " is not ", counted(size_, "block"), " of ", describe(block));
  }
  if (overlap(block, whole) && address_of(block) != address_of(whole) + rank_ * block.bytes()) {
    refuse(call, "the input and the output overlap, and not as this rank's own block");
  }
}

}  // namespace troupe::comm
