#pragma once

#include "runtime/trainers/lane.hpp"

namespace troupe::trainers {

/// What one batch has for the tables.
struct Lesson {
  Vote vote;
  std::vector<tables::Gradients> by_shard;
  Losses losses;
};

/// Takes a batch through the model and back, where other workers have some of its layers.
using Route = std::function<RoundTrip(Lane&, const Feed&, const engine::Pass&)>;

/// One thread's lane and its lines to the tables: it pulls what a batch needs, and computes what
/// there is to push.
class Learner {
 public:
  /// With a route, its lane is of the first stage.
  Learner(const Workshop& shop, tables::Client client, Route route = nullptr);

  tables::Client& client() { return client_; }
  Lane& lane() { return lane_; }
  const Lane& lane() const { return lane_; }

  /// Reads those samples and sends their pull, and does not wait.
  Batch request(const plan::Slice& slice);
  std::vector<tables::Pulled> receive();
  Lesson learn(const Batch& batch, const std::vector<tables::Pulled>& answers,
               const engine::Pass& pass);

 private:
  const Workshop& shop_;
  tables::Client client_;
  Route route_;
  Lane lane_;
};

/// This worker's share of the test set, through the whole model as the tables have it.
engine::Evaluation evaluate(const Workshop& shop, tables::Client& client);

}  // namespace troupe::trainers
