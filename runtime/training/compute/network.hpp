#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "messages/plan.hpp"
#include "runtime/models/model.hpp"
#include "runtime/plan/shares.hpp"
#include "runtime/training/state/trained.hpp"

namespace troupe::watch {
class Probe;
}

namespace troupe::training {

class Exchange;

/// Names a forward pass, and so keys its random draws.
struct Pass {
  bool training = false;
  std::uint64_t seed = 0;
  Step step = 0;
  std::int64_t micro_batch = 0;
  int chunk = 0;
  watch::Probe* probe = nullptr;  ///< that of the thread that runs it, if it is a step's
  Exchange* exchange = nullptr;   ///< with a partition
  at::Tensor classes;             ///< see `models::Context`
};

/// Makes a layer's output, and its gradient, the same whether or not the stage ends there.
at::Tensor hide_boundary(const at::Tensor& output);

/// The layers that one worker holds. It builds no others.
class Network {
 public:
  Network(const models::Model& model, const WorkerPlan& plan, const job::Train& train,
          at::Device device);

  models::State& state() { return state_; }
  const models::State& state() const { return state_; }
  /// In model order. Empty unless the job is reproducible.
  const std::vector<PlacedUse>& uses() const { return uses_; }
  /// By parameter, the layers that have declared it.
  const std::map<std::string, std::set<int>>& users() const { return users_; }
  /// Which of the state's buffers belong to a chunk. None, if that is another worker's.
  plan::Span buffers_of(int chunk) const {
    return chunks_.contains(chunk) ? chunks_.at(chunk).buffers : plan::Span();
  }
  /// How many trained parameters no chunk before this one uses.
  std::size_t trained_from(int chunk) const;

  NamedTensors forward(NamedTensors tensors, const Pass& pass, comm::Group* shards,
                       models::DeferredWork* deferred) const;

 private:
  struct OwnChunk {
    std::map<int, std::unique_ptr<models::Layer>> layers;  ///< by their place in the model
    plan::Span buffers;
    std::size_t first_parameter = 0;
  };

  models::State state_;
  std::map<int, OwnChunk> chunks_;
  std::vector<PlacedUse> uses_;
  std::map<std::string, std::set<int>> users_;
  job::Precision precision_;
  bool is_reproducible_;
};

}  // namespace troupe::training
