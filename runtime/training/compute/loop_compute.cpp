#include "runtime/training/compute/loop_compute.hpp"

#include <deque>
#include <stdexcept>

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include "runtime/job/validate.hpp"
#include "runtime/models/user_error.hpp"
#include "runtime/training/sampling.hpp"
#include "runtime/training/state/initial_weights.hpp"

namespace troupe::training {

void LoopCompute::end_set_up() {
  trained_ = kept_.trained(device_);
  buffers_.emplace(kept_.buffers(), device_);
}

job::Facts LoopCompute::facts() {
  InitialWeights(job_, {}).check(kept_.variables());
  job::Facts facts{.train_samples = train_samples_,
                   .test_samples = test_samples_,
                   .layers = {{job_.model.kind}},
                   .files = job::fingerprints_of(job_)};
  facts.data = describe_files(facts.files);
  for (const models::Variable* variable : kept_.variables())
    facts.shapes[variable->name] = variable->shape;
  for (const models::Parameter* parameter : trained_.parameters) {
    facts.parameters += facts.layers[0].parameters[parameter->name] = parameter->value.numel();
  }
  return facts;
}

void LoopCompute::reset(bool with_weights) {
  if (with_weights) InitialWeights(job_, {}).copy_stored_to(kept_.variables());
}

std::vector<LoopPass> LoopCompute::passes_of(const worker::Batch& batch,
                                             const Instructions& instructions) {
  const plan::Deal deal = plan::training_deal(groups().plan(), train_samples_, job_.train.batch);

  std::vector<LoopPass> passes;
  for (const auto& [kind, number, chunk] : instructions) {
    if (kind != Instruction::Kind::forward) continue;
    const plan::Slice slice = deal.slice_of(batch.cursor, number);
    passes.push_back({batch.step, number, slice, slice.start.offset - batch.cursor.offset, false});
  }
  if (passes.empty()) passes.push_back({.step = batch.step, .number = -1, .is_filler = true});
  passes.back().is_last = true;
  return passes;
}

void LoopCompute::begin_step(const worker::Batch& batch) {
  const std::int64_t samples = std::min(job_.train.batch, train_samples_ - batch.cursor.offset);
  parts_->sync.begin_step(plan::divide_up(samples, groups().plan().micro_batch));
  figures_.clear();
  buffers_->adopt();  // an update may have written them
}

// Or a loop that clears them after its update would add an interrupted try to the next.
void LoopCompute::drop_gradients() const {
  for (const models::Parameter* parameter : trained_.parameters)
    parameter->value.mutable_grad().reset();
}

void LoopCompute::compute(const worker::Batch& batch, const Instructions& instructions) {
  begin_step(batch);
  std::deque<Instruction> idle;
  std::ranges::copy_if(instructions, std::back_inserter(idle), [](const Instruction& one) {
    return one.kind == Instruction::Kind::idle_backward;
  });
  for (const LoopPass& pass : passes_of(batch, instructions)) {
    drop_gradients();
    pass_ = pass;
    const auto end =
        c10::make_scope_exit([&] { buffers_->end_pass(buffers_->all(), pass.number); });
    // A filler takes the place of a round in which the worker would be idle.
    std::int64_t round = pass.number;
    if (pass.is_filler && !idle.empty()) {
      round = idle.front().micro_batch;
      idle.pop_front();
    }
    parts_->backward_round(round, [&] { models::in_step(pass.step, [this] { run_pass(); }); });
  }
  for (const Instruction& one : idle) parts_->serve(one);
}

void LoopCompute::add_loss(const at::Tensor& mean, double count) {
  parts_->voter.add(mean.detach().reshape({}).to(device_, at::kDouble) * count, count);
}

void LoopCompute::run_backward(Backward pass, const std::function<void()>& run) {
  Sync& sync = parts_->sync;
  pass.ends_step = pass.ends_step && overlaps_ && !sync.has_seen_repeats();
  sync.backward(pass, run);
  if (pass.ends_step && sync.has_seen_repeats() && groups().has_replicas())
    throw PeerError(
        "a nested backward pass added to a gradient whose sum had begun, so the step is taken "
        "again");
  kept_.check_frozen();
}

void LoopCompute::take_gradients(const at::Tensor& loss, std::int64_t count, bool runs_backward,
                                 const std::vector<at::Tensor>& inputs) {
  if (pass_.is_filler) return;
  const double weight = static_cast<double>(count) / gradient_unit_;
  run_backward({0, pass_.number, 0, pass_.is_last, weight}, [&] {
    if (count == 0) return;  // the mean of no samples is NaN, and so may its gradients be
    add_loss(loss, static_cast<double>(count));
    if (parts_->exchange) parts_->exchange->watch({&loss, 1});
    if (runs_backward && loss.requires_grad())
      torch::autograd::backward({loss}, {}, std::nullopt, false, inputs);
    for (models::Parameter* parameter : trained_.parameters) parameter->collect_gradient(weight);
  });
}

void LoopCompute::give_gradients(const worker::Update& update, Sync& sync, bool lends) const {
  const std::vector<bool>& used = sync.used();
  const std::vector<at::Tensor> sums = trained_.parts_of(sync.gradients());
  const double divisor = update.gradient_divisor / gradient_unit_;
  if (divisor != 1) part_of(sync.gradients(), {0, trained_.layout.size}).div_(divisor);
  for (std::size_t index = 0; index < sums.size(); ++index) {
    const at::Tensor& parameter = trained_.parameters[index]->value;
    const bool fits =
        lends && parameter.is_contiguous() && parameter.dtype() == sums[index].dtype();
    parameter.mutable_grad() = !used[index] ? at::Tensor()
                               : fits       ? sums[index]
                                            : at::empty_like(parameter.detach()).copy_(sums[index]);
  }
}

void LoopCompute::add_figure(const Total& part) {
  constexpr std::size_t most_figures = 256;
  if (!job::is_plain_name(part.name))
    throw std::invalid_argument("the figure " + quote(part.name) + job::not_a_plain_name);
  add_to(figures_, part);
  if (figures_.size() > most_figures)
    throw std::invalid_argument(concat("a step may report at most ", most_figures, " figures"));
}

worker::Evaluation LoopCompute::evaluate(const Instructions& instructions) {
  const plan::Deal deal = plan::evaluation_deal(groups().plan(), test_samples_);
  worker::Evaluation evaluation;
  buffers_->adopt();
  for (const auto& [kind, number, chunk] : instructions) {
    parts_->serve({kind});
    if (kind != Instruction::Kind::forward) continue;
    const plan::Slice slice = deal.slice_of({}, number);
    pass_ = {pass_.step, number, slice, slice.start.offset};
    parts_->forward_round([&] {
      for (const Total& part : score()) add_to(evaluation.totals, part);
    });
    evaluation.samples += slice.count;
    buffers_->restore();
  }
  return evaluation;
}

}  // namespace troupe::training
