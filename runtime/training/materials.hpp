#pragma once

#include <memory>

#include "runtime/models/loss.hpp"
#include "runtime/models/model.hpp"
#include "runtime/training/sampling.hpp"

namespace troupe::training {

/// What a worker has of a model's job before it has a rank.
struct Materials {
  Materials(job::Job settings, std::shared_ptr<cluster::BatchExchange> batches)
      : job(std::move(settings)), exchange(std::move(batches)) {
    if (exchange) offer_batches(*exchange, sources);
  }

  const job::Job job;
  data::Sources sources = data::open_sources(job);
  const models::Model model = models::make_model(job, *sources.train);
  const std::unique_ptr<models::Loss> loss = models::make_loss(job, sources);
  const std::shared_ptr<cluster::BatchExchange> exchange;  ///< may be null
};

}  // namespace troupe::training
