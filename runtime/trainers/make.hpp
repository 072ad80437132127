#pragma once

// The trainers that keep their state in tables. This header needs no LibTorch.

#include "runtime/engine/trainer.hpp"
#include "runtime/net/door.hpp"

namespace troupe::trainers {

/// What a trainer has of its process. All of it outlives the trainer.
struct Premises {
  net::Door& door;
  std::shared_ptr<cluster::BatchExchange> exchange;  ///< may be null
  engine::ActivityBoard& activity;
};

/// For any `train.trainer` but `collective`.
std::unique_ptr<engine::Trainer> make_trainer(const job::Job& job, const Premises& premises);

}  // namespace troupe::trainers
