#pragma once

#include "runtime/job/job.hpp"
#include "runtime/training/state/trained.hpp"

namespace troupe::training {

/// The memory of a model's variables on one worker: three flat arrays, of which each is a part.
class Weights {
 public:
  /// Gives each variable of `state` its `value`, all zeros. A job that infers trains none. With a
  /// partition, the parameters get no memory.
  Weights(models::State& state, const job::Job& job, std::vector<PlacedUse> uses = {});

  const Trained& trained() const { return trained_; }
  std::vector<at::Tensor> arrays() const { return {trained_.values, frozen_, buffers_}; }
  /// The memory of these of the state's buffers.
  at::Tensor bytes_of(plan::Span buffers) const;

 private:
  Trained trained_;
  at::Tensor frozen_;
  plan::FlatLayout buffer_layout_;
  at::Tensor buffers_;
};

}  // namespace troupe::training
