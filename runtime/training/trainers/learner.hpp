#pragma once

#include "runtime/training/trainers/model_copy.hpp"

namespace troupe::training {

/// What one batch has for the tables.
struct BatchGradients {
  Vote vote;
  std::vector<tables::Gradients> by_server;
  Losses losses;
};

/// Takes a batch through the model and back, where other workers have some of its layers.
using Route = std::function<RoundTrip(ModelCopy&, const Feed&, const Pass&)>;

/// One thread's copy of the model and its connections to the tables. It pulls what a batch needs,
/// and computes what there is to push.
class Learner {
 public:
  /// With a route, its copy is of the first stage.
  Learner(const TableContext& context, tables::Client client, Route route = nullptr);

  tables::Client& client() { return client_; }
  ModelCopy& copy() { return copy_; }
  const ModelCopy& copy() const { return copy_; }

  /// Reads those samples and sends their pull, and does not wait.
  Batch request(const plan::Slice& slice);
  std::vector<tables::Pulled> receive();
  BatchGradients learn(const Batch& batch, const std::vector<tables::Pulled>& answers,
                       const Pass& pass);

 private:
  const TableContext& context_;
  tables::Client client_;
  Route route_;
  ModelCopy copy_;
};

/// This worker's share of the test set, through the whole model as the tables have it.
worker::Evaluation evaluate(const TableContext& context, tables::Client& client);

/// For one thread of the first stage. Null if the model is not split.
Route make_route(const TableContext& context, net::Gateway& gateway);

/// The tensors that the job's `key` names, or all if it names none. Throws `InputError`.
NamedTensors named_by(const job::Job& job, const std::string& key,
                      const std::vector<std::string>& names, const NamedTensors& tensors);

}  // namespace troupe::training
