#include "runtime/training/membership.hpp"

#include "runtime/training/collectives.hpp"
#include "runtime/training/watching.hpp"

namespace troupe::training {

using watch::Work;

Membership::Membership(Replica& own, const WorkerPlan& plan, const worker::Connection& connection)
    : own_(own),
      deal_(plan::training_deal(
          plan, job::samples_per_epoch(own.job, own.materials.sources.train->size()),
          own.job.train.batch)),
      plan_(plan),
      idle_(own.device),
      watcher_(own.job, own.materials.model, *own.materials.sources.train,
               post_of(own.job, plan, connection)),
      probe_(watcher_,
             variables_of(own.job, own.network.state(), own.weights, own.reducer->gradients()),
             [this] { groups_.synchronize(); }),
      ballot_(own, plan),
      groups_(own.device, own.job.cluster, plan, connection),
      executor_({own.job, own.device, own.materials.model, own.network, *own.materials.loss,
                 own.weights, *own.reducer, ballot_, groups_, idle_, probe_},
                own.materials.sources, own.materials.exchange.get(), plan) {
  own.reducer->join(groups_, plan);
}

Membership::~Membership() {
  groups_.close();
  own_.reducer->leave();
}

void Membership::compute_gradients(const worker::Batch& batch, const Instructions& instructions) {
  idle_.restart();
  watcher_.start_from(batch.step - 1);
  probe_.begin_step(batch.step);
  ballot_.begin_step();
  if (own_.job.train.infer) return executor_.infer(batch, instructions);
  own_.reducer->begin_step(plan::divide_up(deal_.batch_at(batch.cursor), deal_.micro_batch));
  executor_.train(batch, instructions);
}

void Membership::finish_reductions() {
  if (own_.job.train.infer) return probe_.check_variables();
  idle_.during([this] {
    // Within an all-reduce, the wait for a slower replica would pass for communication. GPUs must
    // launch all groups' operations in one order, which this could not keep.
    if (probe_.is_timing() && groups_.has_replicas() && plan_.mesh.stages == 1 && plan_.gpu < 0) {
      const auto lap = probe_.time(Work::waiting);
      groups_.job().barrier().order_before_compute();
    }
    const auto lap = probe_.time(Work::communication);
    own_.reducer->finish();
    if (own_.weights.has_buffers()) {
      broadcast_to_replicas(groups_, {own_.weights.proposed_buffers()}, 0);
    }
  });
  probe_.check_variables();
}

Vote Membership::vote() {
  if (!own_.job.train.infer) {
    const auto lap = probe_.time(Work::optimize);
    ballot_.measure_gradients();
  }
  const Vote vote = [this] {
    const auto lap = probe_.time(Work::waiting);
    return ballot_.cast(groups_, idle_);
  }();
  executor_.release_staging();
  probe_.see_result(vote.loss / static_cast<double>(vote.count), vote.gradient_count);
  if (own_.job.train.infer || !vote.finite || vote.count == 0) end_step();
  return vote;
}

std::vector<Total> Membership::losses() const {
  return plan_.coordinate().shard == 0 ? executor_.losses() : std::vector<Total>();
}

}  // namespace troupe::training
