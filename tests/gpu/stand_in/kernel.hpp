#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <vector>

#include <nccl.h>

/// What NCCL's kernels compute, apart from when they run.
namespace troupe::stand_in {

using Bytes = std::vector<std::byte>;

enum class Pattern {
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
};

/// One rank's share of an operation.
struct Kernel {
  Pattern pattern;
  const void* input = nullptr;
  void* output = nullptr;
  std::size_t count = 0;  ///< as NCCL means it: one rank's block
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t reduction = ncclSum;
  int root = 0;  ///< or the peer

  bool is_transfer() const { return pattern == Pattern::send || pattern == Pattern::recv; }
  bool matches(const Kernel& other) const;
  std::size_t input_bytes(int rank, int ranks) const;
  std::size_t output_bytes(int rank, int ranks) const;
};

/// The inputs that the ranks have brought to an operation.
class Exchange {
 public:
  /// Takes a copy of the input, and leaves garbage in the output.
  void start(const Kernel& kernel, int rank, int ranks);
  const Bytes& input_of(int rank) const { return inputs_.at(rank); }
  std::size_t started() const { return inputs_.size(); }
  /// Writes the output, once every rank has started.
  void finish(const Kernel& kernel, int rank, int ranks);

 private:
  const Bytes& reduced(const Kernel& kernel);

  std::map<int, Bytes> inputs_;
  std::optional<Bytes> reduced_;
};

void poison_output(const Kernel& kernel, int rank, int ranks);

}  // namespace troupe::stand_in
