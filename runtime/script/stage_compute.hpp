#pragma once

#include <map>
#include <utility>

#include "runtime/script/script_compute.hpp"
#include "runtime/training/compute/chunk_pass.hpp"

namespace troupe::script {

/// One stage of a script's `Layers`. The runtime runs the schedule, and the script the layers.
class StageCompute : public ScriptCompute {
 public:
  StageCompute(Context& context, const job::Job& job, const WorkerPlan& plan);

  void join(const training::StepParts& parts) override;
  void leave() override;
  void compute(const worker::Batch& batch, const Instructions& instructions) override;
  worker::Evaluation evaluate(const Instructions& instructions) override;
  void rest(const checkpoint_start& order) override;

 private:
  void forward(const Instruction& instruction, const plan::Slice& slice);
  void backward(const Instruction& instruction, bool ends_step);
  training::Delivery receive(int link);
  void flush();
  /// Gives every worker the other stages' weights; with a partition, only the first stage.
  void share_weights();

  const int last_chunk_ = static_cast<int>(plan_.net_map.size()) - 1;
  std::map<int, plan::Span> buffers_of_;  ///< by chunk
  std::map<int, training::Link> links_;   ///< by the earlier of their two chunks
  std::map<std::pair<int, int>, training::ChunkPass> in_flight_;  ///< by micro-batch and chunk
};

}  // namespace troupe::script
