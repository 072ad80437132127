#include "runtime/script/stage_compute.hpp"

#include <algorithm>
#include <memory>
#include <optional>

#include <ATen/TensorOperators.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/models/user_error.hpp"

namespace troupe::script {

StageCompute::StageCompute(Context& context, const job::Job& job, const WorkerPlan& plan)
    : ScriptCompute(context, job, plan) {
  const std::vector<at::Tensor>& kept = kept_.buffers();
  for (const ModelTensor& own : context.model.value().tensors()) {
    const auto chunk = chunk_of(own.layer);
    const auto found =
        std::ranges::find_if(kept, [&](const at::Tensor& one) { return one.is_set_to(own.value); });
    if (!chunk || found == kept.end()) continue;
    const std::int64_t index = found - kept.begin();
    plan::Span& span = buffers_of_.try_emplace(*chunk, plan::Span{index, index}).first->second;
    span = {std::min(span.begin, index), std::max(span.end, index + 1)};
  }
}

void StageCompute::join(const training::StepParts& parts) {
  ScriptCompute::join(parts);
  for (const GroupPlan& group : parts.groups.connection().groups) {
    if (group.use == GroupUse::link) links_.try_emplace(group.number, parts.groups, group);
  }
}

void StageCompute::leave() {
  links_.clear();
  in_flight_.clear();
  ScriptCompute::leave();
}

void StageCompute::compute(const worker::Batch& batch, const Instructions& instructions) {
  using enum Instruction::Kind;
  const plan::Deal deal = plan::training_deal(groups().plan(), train_samples_, job_.train.batch);
  begin_step(batch);
  drop_gradients();
  pass_ = {batch.step};
  const Instruction* last_backward = nullptr;
  for (const Instruction& one : instructions) {
    const bool is_backward = one.kind == backward || one.kind == backward_inputs;
    if (is_backward) last_backward = &one;
    if (one.kind == forward && one.chunk > 0) links_.at(one.chunk - 1).expect();
    if (is_backward && one.chunk < last_chunk_) links_.at(one.chunk).expect();
  }
  watch_passes([&] {
    for (const Instruction& one : instructions) {
      // Autograd computes the weights' gradients with the inputs', so `backward_weights` has none
      // left.
      if (one.kind == forward)
        parts().forward_round(
            [&] { this->forward(one, deal.slice_of(batch.cursor, one.micro_batch)); });
      if (one.kind == backward || one.kind == backward_inputs)
        parts().backward_round(one.micro_batch,
                               [&] { this->backward(one, &one == last_backward); });
      parts().serve(one);
      if (one.kind == flush) this->flush();
      for (auto& entry : links_) entry.second.advance();
    }
  });
  this->flush();
}

void StageCompute::forward(const Instruction& instruction, const plan::Slice& slice) {
  const auto [kind, number, chunk] = instruction;
  training::ChunkPass& flight = in_flight_[{number, chunk}];
  flight.pass.exchange = parts().exchange;
  const Chunk& layers = plan_.net_map[chunk];
  pass_ = {pass_.step, number, slice};
  Turn turn = turn_for(Turn::Kind::forward);
  turn.layers = {layers.first_layer, layers.first_layer + layers.layers};
  if (chunk > 0) turn.tensors.merge(flight.attach(receive(chunk - 1)));
  {
    const auto end = c10::make_scope_exit(
        [&] { buffers().end_pass(buffers_of_[instruction.chunk], instruction.micro_batch); });
    flight.outputs.merge(context_.turns.ask(std::move(turn)));
  }
  if (chunk < last_chunk_) return links_.at(chunk).send(flight.outputs);

  const auto count = flight.outputs.at("count").item<double>();
  const at::Tensor loss = std::exchange(flight.outputs, {}).at("loss");
  if (count == 0) return;  // the mean of nothing is NaN
  add_loss(loss, count);
  const c10::AutoGradMode as_in_forward(true);
  flight.outputs["loss"] = loss * (count / gradient_unit_);
}

void StageCompute::backward(const Instruction& instruction, bool ends_step) {
  const int chunk = instruction.chunk;
  const auto flight = in_flight_.find({instruction.micro_batch, chunk});
  const auto gradients = chunk < last_chunk_ ? std::optional(receive(chunk).tensors) : std::nullopt;
  context_.turns.on_callers_stack([&] {
    run_backward({chunk, instruction.micro_batch, 0, ends_step},
                 [&] { flight->second.backward(job_, gradients); });
  });
  overlaps_ = overlaps_ || ends_step;
  if (chunk > 0) links_.at(chunk - 1).send(flight->second.input_gradients);
  in_flight_.erase(flight);
}

training::Delivery StageCompute::receive(int link) {
  training::Link& end = links_.at(link);
  return groups().connection().activity->during(Activity::Kind::receiving, end.peer_stage(), [&] {
    return idle().during([&] { return end.receive(); });
  });
}

void StageCompute::flush() {
  idle().during([this] {
    for (auto& entry : links_) entry.second.flush();
  });
}

void StageCompute::share_weights() {
  if (plan_.mesh.stages == 1) return;
  const ScriptModel& model = context_.model.value();
  comm::Group& job = groups().job();
  for (const ModelTensor& own : model.tensors()) {
    if (&model.original_of(own.value) != &own) continue;
    const Chunk& holder = plan_.net_map[plan_.chunk_of(own.layer)];
    const auto piece = partition_ ? partition_->state().index_of(own.name) : std::nullopt;
    const auto copy = std::make_shared<at::Tensor>(
        piece ? partition_->state().gather_one(*piece, groups())
              : own.value.detach().clone(at::MemoryFormat::Contiguous));
    groups().hold(copy);
    job.broadcast(comm::bytes_of(*copy), groups().plan().mesh.rank_at({.stage = holder.stage}))
        .order_before_compute();
    groups().confirm(job);
    if (partition_ && own.kind == training::KeptState::Kind::parameter) {
      if (!piece && plan_.coordinate().stage == 0) own.value.set_data(*copy);
    } else if (!is_own_layer(own.layer)) {
      own.value.detach().copy_(*copy);
    }
  }
}

worker::Evaluation StageCompute::evaluate(const Instructions& instructions) {
  share_weights();
  Instructions of_first_chunk = instructions;
  std::erase_if(of_first_chunk, [](const Instruction& one) { return one.chunk > 0; });
  const auto end = c10::make_scope_exit([this] {
    if (partition_) partition_->free_other_stages();
  });
  return ScriptCompute::evaluate(of_first_chunk);
}

void StageCompute::rest(const checkpoint_start& order) {
  if (order.ends_run && !partition_) share_weights();
  ScriptCompute::rest(order);
}

}  // namespace troupe::script
