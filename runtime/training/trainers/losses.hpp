#pragma once

#include <vector>

#include "runtime/models/loss.hpp"

namespace troupe::training {

/// The sum and the count of each of `train.losses` in turn, as plain numbers that can be sent or
/// summed. Empty if the job has one loss.
using Losses = std::vector<double>;

inline Losses no_losses(const job::Job& job) { return Losses(2 * job.train.losses.size()); }

inline Losses losses_in(const models::Tally& loss) {
  Losses losses;
  for (const models::Tally& part : loss.parts)
    losses.insert(losses.end(), {part.sum.item<double>(), part.count.item<double>()});
  return losses;
}

inline std::vector<Total> totals_of(const job::Job& job, const Losses& losses) {
  std::vector<Total> totals;
  for (std::size_t at = 0; at < losses.size(); at += 2) {
    totals.push_back({job.train.losses.at(at / 2).name, losses[at], losses[at + 1]});
  }
  return totals;
}

}  // namespace troupe::training
