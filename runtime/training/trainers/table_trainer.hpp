#pragma once

// The trainers that keep their state in tables. This header needs no LibTorch.

#include "runtime/net/gateway.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::training {

/// What a trainer has of its process. All of it outlives the trainer.
struct Process {
  net::Gateway& gateway;
  std::shared_ptr<cluster::BatchExchange> exchange;  ///< may be null
  worker::ActivityBoard& activity;
};

/// For any `train.trainer` but `collective`.
std::unique_ptr<worker::Trainer> make_trainer(const job::Job& job, const Process& process);

}  // namespace troupe::training
