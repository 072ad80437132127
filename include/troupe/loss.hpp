#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include <ATen/ops/scalar_tensor.h>
#include <troupe/tensors.hpp>

namespace troupe {

/// A sum, and how many things it is of. Troupe adds up both over the whole batch and divides once,
/// so the mean does not depend on how the batch was dealt.
struct Tally {
  Tally(at::Tensor total, at::Tensor terms) : sum(std::move(total)), count(std::move(terms)) {}
  Tally(at::Tensor total, std::int64_t terms)
      : sum(std::move(total)), count(at::scalar_tensor(terms, sum.options().dtype(at::kLong))) {}

  at::Tensor sum;
  at::Tensor count;
};

/// Sees the last layer's outputs for a micro-batch. Several threads may call it at once.
class Loss {
 public:
  virtual ~Loss() = default;

  /// Which tensors of the batch it gets.
  virtual std::vector<std::string> targets() const { return {"target"}; }
  /// What is minimised.
  virtual Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const = 0;
  /// What an evaluation reports besides, by name.
  virtual std::map<std::string, Tally> metrics(const NamedTensors& /*outputs*/,
                                               const NamedTensors& /*batch*/) const {
    return {};
  }
};

}  // namespace troupe
