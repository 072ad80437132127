#include "runtime/engine/membership.hpp"

#include "runtime/engine/state_copy.hpp"

namespace troupe::engine {

Membership::Membership(Replica& own, const WorkerPlan& plan, const Connection& connection)
    : own_(own),
      ballot_(own.weights, own.reducer.gradients(), plan, own.job.train.average, *own.device),
      groups_(*own.device, own.job.cluster, plan, connection),
      executor_({own.job, *own.device, own.model, own.network, *own.loss, own.weights, own.reducer,
                 ballot_, groups_, idle_},
                own.sources, plan) {
  own.reducer.join(groups_, plan, own.job.train.average);
}

Membership::~Membership() { groups_.close(); }

void Membership::compute_gradients(const Batch& batch, const Instructions& instructions) {
  idle_.restart();
  own_.reducer.begin_step();
  ballot_.begin_step();
  executor_.train(batch, instructions);
}

void Membership::finish_reductions() {
  idle_.during([this] {
    own_.reducer.finish();
    if (own_.weights.has_buffers()) {
      broadcast_to_replicas(groups_, {own_.weights.proposed_buffers()}, 0);
    }
  });
}

Vote Membership::vote() {
  ballot_.measure_gradients();
  const Vote vote = idle_.during([this] { return ballot_.cast(groups_); });
  executor_.release_staging();
  return vote;
}

}  // namespace troupe::engine
