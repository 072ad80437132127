#pragma once

#include <memory>

#include "runtime/cluster/batch_exchange.hpp"
#include "runtime/models/loss.hpp"
#include "runtime/training/compute/network.hpp"
#include "runtime/training/optim/optimizer.hpp"
#include "runtime/training/sync/reducer.hpp"

namespace troupe::training {

/// What a worker has of a job before it has a rank.
struct Materials {
  Materials(job::Job settings, std::shared_ptr<cluster::BatchExchange> batches);

  const job::Job job;
  data::Sources sources;
  const models::Model model;
  const std::unique_ptr<models::Loss> loss;
  const std::shared_ptr<cluster::BatchExchange> exchange;  ///< may be null
};

/// Sets this thread up for the plan, as every thread that computes must in every generation.
void adopt_threads(const WorkerPlan& plan);
/// That, and LibTorch's choice of kernels for the whole process.
void adopt_plan(const job::Train& train, const WorkerPlan& plan);

std::shared_ptr<device::Device> open_device(const job::Job& job, const WorkerPlan& plan);

/// What outlives a generation: one stage's and shard's layers, and their state.
struct Replica {
  Replica(const Materials& of_job, device::Device& on_device, const WorkerPlan& plan);

  /// Whether a worker with this plan holds the same layers.
  bool suits(const WorkerPlan& plan) const;
  void take_initial_weights();

  const Materials& materials;
  const job::Job& job;
  device::Device& device;
  const WorkerPlan first_plan;
  Network network;
  Weights weights;
  const std::unique_ptr<Reducer> reducer;
  Optimizer optimizer;
};

}  // namespace troupe::training
