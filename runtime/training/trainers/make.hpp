#pragma once

// The ways to train a model. This header needs no LibTorch.

#include <memory>

#include "runtime/cluster/batch_exchange.hpp"
#include "runtime/job/job.hpp"
#include "runtime/net/gateway.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::training {

/// What a trainer has of its process. All of it outlives the trainer.
struct Process {
  worker::ActivityBoard& activity;
  net::Gateway* gateway = nullptr;                   ///< trainers with tables need it
  std::shared_ptr<cluster::BatchExchange> exchange;  ///< may be null
};

/// The one that `train.trainer` names.
std::unique_ptr<worker::Trainer> make_trainer(const job::Job& job, Step last_step,
                                              const Process& process);

struct Workload;

/// The trainer `collective`, for whatever computes.
std::unique_ptr<worker::Trainer> make_collective_trainer(const job::Job& job, Step last_step,
                                                         worker::ActivityBoard& activity,
                                                         Workload workload);
std::unique_ptr<worker::Trainer> make_table_trainer(const job::Job& job, const Process& process);

}  // namespace troupe::training
