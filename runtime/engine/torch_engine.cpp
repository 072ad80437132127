#include <optional>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/flat.hpp"
#include "runtime/engine/membership.hpp"
#include "runtime/engine/state_copy.hpp"

namespace troupe::engine {
namespace {

class TorchEngine : public Engine {
 public:
  void load(const job::Job& job, const WorkerPlan& plan) override {
    plan_ = plan;
    own_.emplace(job, plan);
    if (plan.coordinate().replica == 0) own_->take_initial_weights();
  }

  std::string create_comm_id() override { return own_->device->backend().create_id(); }

  void connect(const Connection& connection) override { member_.emplace(*own_, plan_, connection); }

  void sync_weights(int source_replica) override {
    broadcast_to_replicas(groups(), own_->weights.arrays(), source_replica);
    broadcast_to_replicas(groups(), own_->optimizer.arrays(), source_replica);
    broadcast_to_shards(groups(), own_->network.state());
    groups().synchronize();
    own_->optimizer.reread_state();
    own_->weights.adopt_buffers();
  }

  void compute_gradients(const Batch& batch, const Instructions& instructions) override {
    member_->compute_gradients(batch, instructions);
  }

  void finish_reductions() override { member_->finish_reductions(); }
  Vote vote() override { return member_->vote(); }

  void apply(const Update& update) override {
    // A replica that steps alone may have had nothing of a short batch.
    if (update.gradient_divisor > 0) own_->optimizer.step(update, own_->reducer.used());
    own_->weights.commit_buffers();
  }

  void average_weights() override {
    member_->idle().during(
        [this] { average_over_replicas(groups(), own_->weights.trained_values()); });
  }

  double idle_share() const override { return member_->idle_share(); }

  // Replicas that step alone evaluate their mean, and then go on from where they were.
  Evaluation evaluate(const Instructions& instructions) override {
    const at::Tensor& values = own_->weights.trained_values();
    const at::Tensor own_values = steps_alone() ? values.clone() : at::Tensor();
    if (steps_alone()) average_weights();
    const Evaluation evaluation = member_->evaluate(instructions);
    if (steps_alone()) values.copy_(own_values);
    return plan_.coordinate().shard == 0 ? evaluation : Evaluation{};
  }

  void save_model(const std::filesystem::path& file) override {
    // No vote follows the last update, so nothing else would notice.
    if (!is_finite(own_->weights.trained_values())) {
      throw std::runtime_error("the last step has left weights that are NaN or infinite");
    }
    const checkpoint::TensorMap variables = gather_variables(groups(), own_->network.state());
    if (plan_.coordinate().shard == 0) checkpoint::write_tensors(file, variables);
  }

 private:
  const Groups& groups() const { return member_->groups(); }
  bool steps_alone() const { return own_->job.train.average == job::Average::weights; }

  WorkerPlan plan_;
  std::optional<Replica> own_;
  std::optional<Membership> member_;  // ends first: its operations may refer to the state
};

}  // namespace

std::unique_ptr<Engine> make_engine() { return std::make_unique<TorchEngine>(); }

}  // namespace troupe::engine
