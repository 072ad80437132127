#pragma once

// What a trainer hands to `runtime/worker/watch`.

#include "runtime/training/state/trained.hpp"
#include "runtime/worker/trainer.hpp"
#include "runtime/worker/watch/names.hpp"
#include "runtime/worker/watch/probe.hpp"

namespace troupe::training {

inline watch::Post post_of(const job::Job& job, const WorkerPlan& plan,
                           const worker::Connection& connection) {
  return {.rank = plan.rank,
          .ranks = plan.mesh.size(),
          .speaks = plan.coordinate().shard == 0,
          .leads = !job.train.is_in_lockstep() || plan.coordinate().replica == 0,
          .observe = connection.observe,
          .stop = connection.stop};
}

/// `gradients` begins with the layout of the trained weights. Of a partition, only buffers are
/// whole.
inline watch::Variables variables_of(const job::Job& job, models::State& state,
                                     const Trained& trained, const at::Tensor& gradients) {
  watch::Variables variables;
  if (!watch::sees_tensors(job)) return variables;
  for (const models::Variable& buffer : state.buffers())
    variables.values[buffer.name] = buffer.value;
  if (job.cluster.has_ranges()) return variables;
  for (const models::Parameter& parameter : state.parameters())
    variables.values[parameter.name] = parameter.value;
  const std::vector<at::Tensor> places = trained.parts_of(gradients);
  for (std::size_t index = 0; index < places.size(); ++index) {
    variables.gradients[trained.parameters[index]->name] = places[index];
  }
  return variables;
}

}  // namespace troupe::training
