#include "runtime/training/compute/executor.hpp"

#include <algorithm>

#include <c10/core/GradMode.h>

#include "runtime/worker/watch/names.hpp"

namespace troupe::training {
namespace {

using Kind = Instruction::Kind;
using watch::Work;

constexpr int targets_link = -1;

/// A layer may change its inputs in place, and a second pass must find them as they were.
Delivery copy_of(Delivery delivery) {
  for (auto& [name, tensor] : delivery.tensors) {
    if (tensor.defined()) tensor = tensor.clone();
  }
  return delivery;
}

}  // namespace

Executor::Executor(const Materials& materials, const Network& network, const Buffers& buffers,
                   const StepParts& parts, watch::Probe& probe)
    : materials_(materials), network_(network), buffers_(buffers), parts_(parts), probe_(probe) {
  const WorkerPlan& plan = parts.groups.plan();
  const job::Job& job = materials.job;
  const data::Sources& sources = materials.sources;
  cluster::BatchExchange* exchange = materials.exchange.get();
  last_chunk_ = static_cast<int>(plan.net_map.size()) - 1;
  // Deferring a part of a micro-batch's gradient would change the order of its sum.
  // And a partition reduces each gradient within its pass.
  splits_backward_ =
      plan.schedule == Schedule::zero_bubble && !job.train.reproducible && !parts.exchange;
  deal_ = plan::training_deal(plan, job::samples_per_epoch(job, sources.train->size()),
                              job.train.batch);
  for (const GroupPlan& group : parts.groups.connection().groups) {
    if (group.use != GroupUse::link && group.use != GroupUse::targets) continue;
    links_.try_emplace(group.use == GroupUse::link ? group.number : targets_link, parts.groups,
                       group);
  }
  if (plan.coordinate().stage > 0) return;
  // What shows a batch's values reads them on the host.
  const auto pixels =
      device::takes_gpu_paths(parts.groups.device().kind()) && !watch::sees_tensors(job)
          ? data::PixelType::bytes
          : data::PixelType::floats;
  train_.emplace(sources.train, deal_, parts.groups.device(), pixels,
                 from_samplers(exchange, DataSet::train, pixels));
  if (sources.test) {
    test_.emplace(sources.test, plan::evaluation_deal(plan, sources.test->size()),
                  parts.groups.device(), pixels, from_samplers(exchange, DataSet::test, pixels));
  }
}

void Executor::train(const worker::Batch& batch, const Instructions& instructions) {
  parts_.sync.begin_step(plan::divide_up(deal_.batch_at(batch.cursor), deal_.micro_batch));
  losses_ = {};
  expect_transfers(instructions);
  reserve_staging(train_, instructions);
  for (auto now = instructions.begin(); now != instructions.end(); ++now) {
    const auto next = now + 1;
    const std::pair key(now->micro_batch, now->chunk);
    switch (now->kind) {
      case Kind::forward: {
        const bool backward_is_next = std::pair(next->micro_batch, next->chunk) == key;
        const bool keeps = backward_is_next || !materials_.job.cluster.recompute;
        parts_.forward_round(
            [&] { forward(batch, *now, keeps ? Activations::keep : Activations::recompute); });
        break;
      }
      case Kind::backward:
      case Kind::backward_inputs: {
        const bool is_whole = now->kind == Kind::backward;
        // A stage finishes its chunks from the last to the first, which is the gradients' order
        // too.
        const bool ends_chunk = is_whole && now->micro_batch == instructions.back().micro_batch;
        const Backward pass{now->chunk, now->micro_batch,
                            ends_chunk ? network_.trained_from(now->chunk) : 0,
                            is_whole && next == instructions.end()};
        const auto lap = probe_.time(Work::backward);
        parts_.backward_round(pass.micro_batch, [&] {
          parts_.sync.backward(pass, [&] { backward(in_flight_.at(key)); });
        });
        if (is_whole) in_flight_.erase(key);
        break;
      }
      case Kind::backward_weights: {
        const c10::NoGradGuard as_in_backward;
        const auto lap = probe_.time(Work::backward);
        for (const auto& work : in_flight_.at(key).deferred) work();
        in_flight_.erase(key);
        break;
      }
      case Kind::flush:
        flush_links();
        break;
      case Kind::idle_forward:
      case Kind::idle_backward:
        parts_.serve(*now);
    }
    advance_links();
  }
  flush_links();
}

void Executor::infer(const worker::Batch& batch, const Instructions& instructions) {
  const c10::NoGradGuard no_gradients;
  Instructions forwards = instructions;
  std::erase_if(forwards, [](const Instruction& one) {
    return one.kind != Kind::forward && one.kind != Kind::idle_forward;
  });
  parts_.sync.begin_step(0);
  losses_ = {};
  expect_transfers(forwards);
  reserve_staging(train_, forwards);
  for (const Instruction& instruction : forwards) {
    parts_.serve(instruction);
    if (instruction.kind == Kind::forward)
      parts_.forward_round([&] { forward(batch, instruction, Activations::keep); });
    in_flight_.clear();
    advance_links();
  }
  flush_links();
}

void Executor::forward(const worker::Batch& batch, const Instruction& instruction,
                       Activations activations) {
  const int chunk = instruction.chunk;
  InFlight& flight = in_flight_[{instruction.micro_batch, chunk}];
  flight.pass = {c10::GradMode::is_enabled(),
                 batch.seed,
                 batch.step,
                 instruction.micro_batch,
                 chunk,
                 &probe_,
                 parts_.exchange};
  const auto shuffle_seed = materials_.job.data.shuffle ? std::optional(batch.seed) : std::nullopt;
  gather_inputs(flight, train_, batch.cursor, shuffle_seed);
  probe_.begin_pass({deal_.slice_of(batch.cursor, instruction.micro_batch), shuffle_seed,
                     flight.samples ? &flight.samples->on_host : nullptr,
                     instruction.micro_batch == 0});

  const bool keeps = activations == Activations::keep;
  const auto loss =
      compute(flight, keeps ? std::exchange(flight.inputs, {}) : copy_of(flight.inputs));
  if (loss) {
    probe_.see_loss(*loss);
    if (parts_.groups.plan().coordinate().shard == 0)
      parts_.voter.add(loss->sum.detach(), loss->count);
    losses_.add_parts_of(*loss);
  } else {
    send(links_.at(chunk), flight.outputs);
  }
  probe_.end_pass();
  flight.has_outputs = keeps;
  if (!keeps) flight.outputs.clear();
}

std::optional<models::Tally> Executor::compute(InFlight& flight, const Delivery& inputs) {
  const int chunk = flight.pass.chunk;
  if (chunk == last_chunk_ && parts_.groups.shards() && !watch::sees_tensors(materials_.job))
    flight.pass.classes = materials_.loss->classes_of_rows(flight.targets);
  flight.forward(network_, inputs, parts_.groups.shards(),
                 splits_backward_ ? &flight.deferred : nullptr);
  buffers_.end_pass({chunk, chunk + 1}, flight.pass.micro_batch);
  if (chunk < last_chunk_) return std::nullopt;
  return flight.score(*materials_.loss, flight.targets);
}

void Executor::backward(InFlight& flight) {
  const int chunk = flight.pass.chunk;
  // Before the wait for the gradients, which hides some of its cost.
  if (!flight.has_outputs) compute(flight, flight.inputs);
  flight.backward(materials_.job, chunk < last_chunk_
                                      ? std::optional(receive(links_.at(chunk)).tensors)
                                      : std::nullopt);
  if (chunk > 0) send(links_.at(chunk - 1), std::exchange(flight.input_gradients, {}));
}

worker::Evaluation Executor::evaluate(const Instructions& instructions) {
  const c10::NoGradGuard no_gradients;
  expect_transfers(instructions);
  reserve_staging(test_, instructions);
  worker::Evaluation evaluation;
  models::Totals totals;
  for (const Instruction& instruction : instructions) {
    if (instruction.kind == Kind::flush) {
      flush_links();
      parts_.groups.synchronize();
      release_staging();
      continue;
    }
    parts_.serve(instruction);
    if (instruction.kind != Kind::forward) continue;
    InFlight flight{{{.micro_batch = instruction.micro_batch,
                      .chunk = instruction.chunk,
                      .exchange = parts_.exchange}}};
    gather_inputs(flight, test_, {}, std::nullopt);
    if (flight.samples) evaluation.samples += flight.samples->on_host.begin()->second.size(0);
    NamedTensors outputs;
    parts_.forward_round([&] {
      outputs =
          network_.forward(flight.inputs.tensors, flight.pass, parts_.groups.shards(), nullptr);
    });
    if (instruction.chunk < last_chunk_) {
      links_.at(instruction.chunk).send(outputs);
    } else {
      totals.add_scores(*materials_.loss, outputs, flight.targets);
    }
    advance_links();
  }
  evaluation.totals = totals.read();
  return evaluation;
}

void Executor::gather_inputs(InFlight& flight, std::optional<data::Feeder>& feeder, Cursor cursor,
                             std::optional<std::uint64_t> shuffle_seed) {
  const Pass& pass = flight.pass;
  if (pass.chunk > 0) {
    // The targets first: they are sent first, and a send in flight can hold up its GPU.
    if (pass.chunk == last_chunk_) flight.targets = receive(links_.at(targets_link)).tensors;
    flight.inputs = receive(links_.at(pass.chunk - 1));
    return;
  }

  const watch::Probe::Lap lap(pass.probe, {Work::reading});
  flight.samples = feeder->take(feeder->deal().slice_of(cursor, pass.micro_batch), shuffle_seed);
  // In training on a CPU, the micro-batch's own hold on its samples lasts long enough.
  if (!pass.training || device::takes_gpu_paths(parts_.groups.device().kind())) {
    still_read_.push_back(flight.samples);
  }
  const auto select = [&](const std::vector<std::string>& names) {
    NamedTensors tensors;
    for (const std::string& name : names) tensors[name] = feeder->tensor_of(*flight.samples, name);
    return tensors;
  };
  flight.inputs.tensors = select(materials_.model.inputs);
  flight.targets = select(materials_.loss->targets());
  if (last_chunk_ > 0) send(links_.at(targets_link), std::exchange(flight.targets, {}));
}

void Executor::expect_transfers(const Instructions& instructions) {
  for (const auto& [kind, micro_batch, chunk] : instructions) {
    if (kind == Kind::forward && chunk > 0) {
      links_.at(chunk - 1).expect();
      if (chunk == last_chunk_) links_.at(targets_link).expect();
    } else if ((kind == Kind::backward || kind == Kind::backward_inputs) && chunk < last_chunk_) {
      links_.at(chunk).expect();
    }
  }
}

// Pinning memory may wait for the whole GPU, so it is done while no transfer is in flight.
void Executor::reserve_staging(std::optional<data::Feeder>& feeder,
                               const Instructions& instructions) {
  if (!feeder || !device::takes_gpu_paths(parts_.groups.device().kind())) return;
  const auto flush = std::ranges::find(instructions, Kind::flush, &Instruction::kind);
  feeder->reserve(std::count_if(instructions.begin(), flush, [](const Instruction& one) {
    return one.kind == Kind::forward && one.chunk == 0;
  }));
}

void Executor::send(Link& link, const NamedTensors& tensors) {
  const auto lap = probe_.time(Work::communication);
  link.send(tensors);
}

Delivery Executor::receive(Link& link) {
  return wait_on(link, Activity::Kind::receiving, [&] { return link.receive(); });
}

void Executor::advance_links() {
  for (auto& entry : links_) entry.second.advance();
}

void Executor::flush_links() {
  for (auto& entry : links_) {
    wait_on(entry.second, Activity::Kind::sending, [&] { entry.second.flush(); });
  }
}

}  // namespace troupe::training
