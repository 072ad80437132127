#include "runtime/engine/membership.hpp"

#include "runtime/engine/state_copy.hpp"

namespace troupe::engine {

Membership::Membership(Replica& own, const WorkerPlan& plan, const Connection& connection)
    : own_(own),
      deal_(plan::training_deal(plan, own.materials.sources.train->size(), own.job.train.batch)),
      ballot_(own, plan),
      groups_(own.device, own.job.cluster, plan, connection),
      executor_({own.job, own.device, own.materials.model, own.network, *own.materials.loss,
                 own.weights, *own.reducer, ballot_, groups_, idle_},
                own.materials.sources, own.materials.exchange.get(), plan) {
  own.reducer->join(groups_, plan);
}

Membership::~Membership() {
  groups_.close();
  own_.reducer->leave();
}

void Membership::compute_gradients(const Batch& batch, const Instructions& instructions) {
  idle_.restart();
  own_.reducer->begin_step(plan::divide_up(deal_.batch_at(batch.cursor), deal_.micro_batch));
  ballot_.begin_step();
  executor_.train(batch, instructions);
}

void Membership::finish_reductions() {
  idle_.during([this] {
    own_.reducer->finish();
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
