#pragma once

#include <optional>
#include <vector>

#include "runtime/training/partition/buckets.hpp"

namespace troupe::training {

/// The memory of the parameters as layers see them. A bucket's comes and goes, and the views that
/// autograd has saved follow it. A parameter that has none throws if it is read.
class WholeWeights {
 public:
  /// Takes the parameters' memory away. Both must outlive it.
  WholeWeights(const std::vector<PartitionedParameter>& parameters,
               const std::vector<Bucket>& buckets, at::Device device);

  /// Undefined unless it has memory.
  const at::Tensor& of(std::size_t bucket) const { return memory_[bucket]; }
  /// `memory` is flat, of the bucket's type.
  void place(std::size_t bucket, const at::Tensor& memory);
  void release(std::size_t bucket);
  /// The name of a parameter that has been given other memory, if one has.
  std::optional<std::string> find_replaced() const;
  bool is_view_of_one(const at::Tensor& tensor) const;

 private:
  struct Storages {
    c10::Storage present;
    c10::Storage absent;
  };

  const std::vector<PartitionedParameter>& parameters_;
  const std::vector<Bucket>& buckets_;
  const at::Device device_;
  std::vector<Storages> storages_;  ///< by parameter
  std::vector<at::Tensor> memory_;
};

}  // namespace troupe::training
