#pragma once

#include <troupe/parallel.hpp>

#include "runtime/comm/tensors/differentiable.hpp"
#include "runtime/models/operations.hpp"

namespace troupe::library {

/// The shards' group, as a user's layer sees it.
class LayerShards final : public Shards {
 public:
  comm::Group* group = nullptr;  ///< of the pass under way; null if the layer is whole

  int rank() const override { return group ? group->rank() : 0; }
  int size() const override { return group ? group->size() : 1; }

  at::Tensor share(const at::Tensor& whole) const override { return run(comm::identity, whole); }
  at::Tensor sum(const at::Tensor& part) const override { return run(comm::all_reduce, part); }
  at::Tensor gather(const at::Tensor& block) const override { return run(comm::concat, block); }
  at::Tensor split(const at::Tensor& whole) const override { return run(comm::split, whole); }

  at::Tensor cross_entropy(const at::Tensor& block, const at::Tensor& classes,
                           std::int64_t first_class) const override {
    return models::cross_entropy_by_row(block, classes, group, first_class);
  }

 private:
  at::Tensor run(at::Tensor (*operation)(const at::Tensor&, comm::Group&),
                 const at::Tensor& tensor) const {
    return group ? operation(tensor, *group) : tensor;
  }
};

}  // namespace troupe::library
