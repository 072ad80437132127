#include "runtime/engine/executor.hpp"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "runtime/data/staging.hpp"

namespace troupe::engine {
namespace {

/// Sums tallies by name, on their device.
class Totals {
 public:
  void add(const models::Tally& tally) {
    at::Tensor& total = totals_[tally.name];
    if (!total.defined()) total = at::zeros({2}, tally.sum.options().dtype(at::kDouble));
    total[0].add_(tally.sum);
    total[1].add_(tally.count);
  }

  std::vector<Total> read() const {
    std::vector<Total> totals;
    for (const auto& [name, total] : totals_) {
      totals.push_back({name, total[0].item<double>(), total[1].item<std::int64_t>()});
    }
    return totals;
  }

 private:
  std::map<std::string, at::Tensor> totals_;
};

}  // namespace

Executor::Executor(Workbench bench, const data::Sources& sources, const WorkerPlan& plan)
    : bench_(bench),
      train_(sources.train, plan::training_deal(plan, sources.train->size(), bench.job.train.batch),
             bench.device) {
  if (sources.test) {
    test_.emplace(sources.test, plan::evaluation_deal(plan, sources.test->size()), bench.device);
  }
}

void Executor::train(const Batch& batch, const Instructions& instructions) {
  for (const Instruction& instruction : instructions) {
    if (&instruction == &instructions.back()) bench_.reducer.expect_last_backward();
    switch (instruction.kind) {
      case Instruction::Kind::forward:
        forward(batch, instruction.micro_batch);
        break;
      case Instruction::Kind::backward:
        backward(instruction.micro_batch);
    }
  }
}

void Executor::forward(const Batch& batch, int micro_batch) {
  const auto order = bench_.job.data.shuffle ? std::optional(batch.seed) : std::nullopt;
  const auto samples = train_.take(train_.deal().slice_of(batch.cursor, micro_batch), order);
  const NamedTensors tensors = to_device(samples);
  const NamedTensors outputs =
      bench_.network.forward(models::select(tensors, bench_.model.inputs),
                             {true, batch.seed, batch.step, micro_batch}, bench_.groups.shards());
  if (micro_batch == 0) bench_.weights.propose_buffers();
  const models::Tally loss = bench_.loss.loss(outputs, tensors);
  bench_.ballot.add(loss);
  in_flight_[micro_batch] = {samples, loss.sum};
}

void Executor::backward(int micro_batch) {
  const auto entry = in_flight_.extract(micro_batch);
  if (const at::Tensor& loss = entry.mapped().loss; loss.requires_grad()) loss.backward();
}

Evaluation Executor::evaluate(const Instructions& instructions) {
  constexpr std::size_t most_uploads_queued = 8;
  const c10::NoGradGuard no_gradients;
  Evaluation evaluation;
  Totals totals;
  for (const Instruction& instruction : instructions) {
    const plan::Slice slice = test_->deal().slice_of({}, instruction.micro_batch);
    const auto samples = test_->take(slice, std::nullopt);
    const NamedTensors tensors = to_device(samples);
    const NamedTensors outputs =
        bench_.network.forward(models::select(tensors, bench_.model.inputs),
                               {.micro_batch = instruction.micro_batch}, bench_.groups.shards());
    totals.add(bench_.loss.loss(outputs, tensors));
    for (const models::Tally& metric : bench_.loss.metrics(outputs, tensors)) totals.add(metric);
    evaluation.samples += slice.count;
    if (uploading_.size() >= most_uploads_queued) {
      bench_.groups.synchronize();
      release_staging();
    }
  }
  bench_.groups.synchronize();
  release_staging();
  evaluation.totals = totals.read();
  return evaluation;
}

NamedTensors Executor::to_device(const data::Feeder::Loan& samples) {
  if (bench_.device.kind() != device::Kind::cpu) uploading_.push_back(samples);
  return data::upload(bench_.device, *samples);
}

}  // namespace troupe::engine
