#include "tests/gpu/stand_in/kernel.hpp"

#include <algorithm>
#include <cstdint>
#include <stdexcept>
#include <type_traits>

#include "tests/gpu/stand_in/machine.hpp"

namespace troupe::stand_in {
namespace {

template <class Visit>
auto visit_type(ncclDataType_t type, Visit visit) {
  switch (type) {
    case ncclUint8:
      return visit(std::uint8_t{});
    case ncclInt32:
      return visit(std::int32_t{});
    case ncclInt64:
      return visit(std::int64_t{});
    case ncclFloat16:
      return visit(__half{});
    case ncclBfloat16:
      return visit(__nv_bfloat16{});
    case ncclFloat32:
      return visit(float{});
    case ncclFloat64:
      return visit(double{});
    default:
      throw std::invalid_argument("the stand-in lacks this NCCL type");
  }
}

std::size_t block_bytes(const Kernel& kernel) {
  return kernel.count * visit_type(kernel.type, [](auto element) { return sizeof element; });
}

/// As on a GPU, each partial result is rounded to the element type, and integers wrap.
template <class T>
T combine(T left, T right, ncclRedOp_t reduction) {
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
  if (reduction == ncclMin) return right < left ? right : left;
  if (reduction == ncclMax) return left < right ? right : left;
  if (reduction == ncclProd) return T(Wide(left) * Wide(right));
  return T(Wide(left) + Wide(right));
}

/// NCCL's average scales floating-point inputs before the sum, and divides integers after it.
template <class T>
void reduce(const std::map<int, Bytes>& inputs, ncclRedOp_t reduction, Bytes& result) {
  const auto ranks = static_cast<int>(inputs.size());
  const bool scales = reduction == ncclAvg && !std::is_integral_v<T>;
  const bool divides = reduction == ncclAvg && std::is_integral_v<T>;
  auto* total = reinterpret_cast<T*>(result.data());
  const std::size_t count = result.size() / sizeof(T);
  for (int rank = 0; rank < ranks; ++rank) {
    const auto* values = reinterpret_cast<const T*>(inputs.at(rank).data());
    for (std::size_t i = 0; i < count; ++i) {
      const T value = scales ? combine(values[i], T(1.0 / ranks), ncclProd) : values[i];
      total[i] = rank == 0 ? value : combine(total[i], value, reduction);
    }
  }
  for (std::size_t i = 0; divides && i < count; ++i) total[i] = T(total[i] / T(ranks));
}

}  // namespace

bool Kernel::matches(const Kernel& other) const {
  if (count != other.count || type != other.type) return false;
  return is_transfer() ||
         (pattern == other.pattern && reduction == other.reduction && root == other.root);
}

std::size_t Kernel::input_bytes(int rank, int ranks) const {
  const bool only_root = pattern == Pattern::broadcast || pattern == Pattern::scatter;
  if (pattern == Pattern::recv || (only_root && rank != root)) return 0;
  const bool has_all_blocks = pattern == Pattern::scatter || pattern == Pattern::reduce_scatter ||
                              pattern == Pattern::all_to_all;
  return block_bytes(*this) * (has_all_blocks ? ranks : 1);
}

std::size_t Kernel::output_bytes(int rank, int ranks) const {
  const bool only_root = pattern == Pattern::reduce || pattern == Pattern::gather;
  if (pattern == Pattern::send || (only_root && rank != root)) return 0;
  const bool has_all_blocks = pattern == Pattern::all_gather || pattern == Pattern::gather ||
                              pattern == Pattern::all_to_all;
  return block_bytes(*this) * (has_all_blocks ? ranks : 1);
}

void poison_output(const Kernel& kernel, int rank, int ranks) {
  std::fill_n(static_cast<unsigned char*>(kernel.output), kernel.output_bytes(rank, ranks), poison);
}

void Exchange::start(const Kernel& kernel, int rank, int ranks) {
  const auto* input = static_cast<const std::byte*>(kernel.input);
  inputs_[rank].assign(input, input + kernel.input_bytes(rank, ranks));
  poison_output(kernel, rank, ranks);
}

const Bytes& Exchange::reduced(const Kernel& kernel) {
  if (!reduced_) {
    Bytes& result = reduced_.emplace(inputs_.at(0).size());
    visit_type(kernel.type,
               [&](auto element) { reduce<decltype(element)>(inputs_, kernel.reduction, result); });
  }
  return *reduced_;
}

void Exchange::finish(const Kernel& kernel, int rank, int ranks) {
  if (kernel.output_bytes(rank, ranks) == 0) return;
  const std::size_t bytes = block_bytes(kernel);
  const auto copy = [&](const Bytes& source, int from_block, int to_block) {
    std::copy_n(source.data() + bytes * from_block, bytes,
                static_cast<std::byte*>(kernel.output) + bytes * to_block);
  };
  switch (kernel.pattern) {
    case Pattern::all_reduce:
    case Pattern::reduce:
      return copy(reduced(kernel), 0, 0);
    case Pattern::reduce_scatter:
      return copy(reduced(kernel), rank, 0);
    case Pattern::scatter:
      return copy(inputs_.at(kernel.root), rank, 0);
    case Pattern::all_gather:
    case Pattern::gather:
    case Pattern::all_to_all:
      for (int from = 0; from < ranks; ++from) {
        copy(inputs_.at(from), kernel.pattern == Pattern::all_to_all ? rank : 0, from);
      }
      return;
    default:
      return copy(inputs_.at(kernel.root), 0, 0);
  }
}

}  // namespace troupe::stand_in
