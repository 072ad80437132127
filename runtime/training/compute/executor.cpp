#include "runtime/training/compute/executor.hpp"

#include <algorithm>

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "runtime/models/backward.hpp"
#include "runtime/training/compute/input_gradients.hpp"
#include "runtime/training/sampling.hpp"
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

Executor::Executor(Workbench bench, const data::Sources& sources, cluster::BatchExchange* exchange,
                   const WorkerPlan& plan)
    : bench_(bench),
      last_chunk_(static_cast<int>(plan.net_map.size()) - 1),
      // Deferring a part of a micro-batch's gradient would change the order of its sum.
      splits_backward_(plan.schedule == Schedule::zero_bubble && !bench.job.train.reproducible),
      deal_(plan::training_deal(plan, job::samples_per_epoch(bench.job, sources.train->size()),
                                bench.job.train.batch)) {
  for (const GroupPlan& group : bench.groups.connection().groups) {
    if (group.use != GroupUse::link && group.use != GroupUse::targets) continue;
    links_.try_emplace(group.use == GroupUse::link ? group.number : targets_link, bench.groups,
                       group);
  }
  if (plan.coordinate().stage > 0) return;
  // What shows a batch's values reads them on the host.
  const auto pixels =
      device::takes_gpu_paths(bench.device.kind()) && !watch::sees_tensors(bench.job)
          ? data::PixelType::bytes
          : data::PixelType::floats;
  train_.emplace(sources.train, deal_, bench.device, pixels,
                 from_samplers(exchange, DataSet::train, pixels));
  if (sources.test) {
    test_.emplace(sources.test, plan::evaluation_deal(plan, sources.test->size()), bench.device,
                  pixels, from_samplers(exchange, DataSet::test, pixels));
  }
}

void Executor::train(const worker::Batch& batch, const Instructions& instructions) {
  losses_ = {};
  expect_transfers(instructions);
  reserve_staging(train_, instructions);
  for (auto now = instructions.begin(); now != instructions.end(); ++now) {
    const auto next = now + 1;
    const std::pair key(now->micro_batch, now->chunk);
    switch (now->kind) {
      case Kind::forward: {
        const bool backward_is_next = std::pair(next->micro_batch, next->chunk) == key;
        const bool keeps = backward_is_next || !bench_.job.cluster.recompute;
        forward(batch, *now, keeps ? Activations::keep : Activations::recompute);
        break;
      }
      case Kind::backward:
      case Kind::backward_inputs: {
        const bool is_whole = now->kind == Kind::backward;
        const Backward pass{now->chunk, now->micro_batch,
                            is_whole && now->micro_batch == instructions.back().micro_batch,
                            is_whole && next == instructions.end()};
        const auto lap = bench_.probe.time(Work::backward);
        bench_.reducer.before(pass);
        backward(in_flight_.at(key));
        if (is_whole) in_flight_.erase(key);
        bench_.reducer.after(pass);
        break;
      }
      case Kind::backward_weights: {
        const c10::NoGradGuard as_in_backward;
        const auto lap = bench_.probe.time(Work::backward);
        for (const auto& work : in_flight_.at(key).deferred) work();
        in_flight_.erase(key);
        break;
      }
      case Kind::flush:
        flush_links();
    }
    advance_links();
  }
  flush_links();
}

void Executor::infer(const worker::Batch& batch, const Instructions& instructions) {
  const c10::NoGradGuard no_gradients;
  Instructions forwards = instructions;
  std::erase_if(forwards, [](const Instruction& one) { return one.kind != Kind::forward; });
  losses_ = {};
  expect_transfers(forwards);
  reserve_staging(train_, forwards);
  for (const Instruction& instruction : forwards) {
    forward(batch, instruction, Activations::keep);
    in_flight_.clear();
    advance_links();
  }
  flush_links();
}

void Executor::forward(const worker::Batch& batch, const Instruction& instruction,
                       Activations activations) {
  const int chunk = instruction.chunk;
  InFlight& flight = in_flight_[{instruction.micro_batch, chunk}];
  flight.pass = {!bench_.job.train.infer, batch.seed, batch.step,
                 instruction.micro_batch, chunk,      &bench_.probe};
  const auto shuffle_seed = bench_.job.data.shuffle ? std::optional(batch.seed) : std::nullopt;
  gather_inputs(flight, train_, batch.cursor, shuffle_seed);
  bench_.probe.begin_pass({deal_.slice_of(batch.cursor, instruction.micro_batch), shuffle_seed,
                           flight.samples ? &flight.samples->on_host : nullptr,
                           instruction.micro_batch == 0});

  const bool keeps = activations == Activations::keep;
  const auto loss =
      compute(flight, keeps ? std::exchange(flight.inputs, {}) : copy_of(flight.inputs));
  if (loss) {
    bench_.probe.see_loss(*loss);
    bench_.ballot.add(*loss);
    losses_.add_parts_of(*loss);
  } else {
    send(links_.at(chunk), *flight.outputs);
  }
  bench_.probe.end_pass();
  if (!keeps) flight.outputs.reset();
}

std::optional<models::Tally> Executor::compute(InFlight& flight, const Delivery& inputs) {
  if (!inputs.wanting_gradients.empty()) catch_gradients(inputs, flight.input_gradients);
  flight.outputs = bench_.network.forward(inputs.tensors, flight.pass, bench_.groups.shards(),
                                          splits_backward_ ? &flight.deferred : nullptr);
  const plan::Span buffers = bench_.network.buffers_of(flight.pass.chunk);
  if (flight.pass.micro_batch == 0) bench_.weights.propose_buffers(buffers);
  bench_.weights.restore_buffers(buffers);
  if (flight.pass.chunk < last_chunk_) return std::nullopt;
  const auto lap = bench_.probe.time(Work::loss);
  models::Tally loss = bench_.loss.loss(*flight.outputs, flight.targets);
  flight.outputs = {{loss.name, loss.sum}};
  return loss;
}

void Executor::backward(InFlight& flight) {
  const int chunk = flight.pass.chunk;
  // Before the wait for the gradients, which hides some of its cost.
  if (!flight.outputs) compute(flight, flight.inputs);

  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> gradients;
  if (chunk < last_chunk_) {
    for (auto& [name, gradient] : receive(links_.at(chunk)).tensors) {
      roots.push_back(flight.outputs->at(name));
      gradients.push_back(std::move(gradient));
    }
  } else if (const at::Tensor& loss = flight.outputs->begin()->second; loss.requires_grad()) {
    roots.push_back(loss);
  }
  models::backward(bench_.job, roots, gradients);
  if (chunk > 0) send(links_.at(chunk - 1), flight.input_gradients);
  flight.outputs->clear();
  flight.input_gradients.clear();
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
      bench_.groups.synchronize();
      release_staging();
      continue;
    }
    InFlight flight{.pass = {.micro_batch = instruction.micro_batch, .chunk = instruction.chunk}};
    gather_inputs(flight, test_, {}, std::nullopt);
    if (flight.samples) evaluation.samples += flight.samples->on_host.begin()->second.size(0);
    const NamedTensors outputs =
        bench_.network.forward(flight.inputs.tensors, flight.pass, bench_.groups.shards(), nullptr);
    if (instruction.chunk < last_chunk_) {
      links_.at(instruction.chunk).send(outputs);
    } else {
      totals.add(bench_.loss.loss(outputs, flight.targets));
      for (const auto& metric : bench_.loss.metrics(outputs, flight.targets)) totals.add(metric);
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
  if (!pass.training || device::takes_gpu_paths(bench_.device.kind())) {
    still_read_.push_back(flight.samples);
  }
  const auto select = [&](const std::vector<std::string>& names) {
    NamedTensors tensors;
    for (const std::string& name : names) tensors[name] = feeder->tensor_of(*flight.samples, name);
    return tensors;
  };
  flight.inputs.tensors = select(bench_.model.inputs);
  flight.targets = select(bench_.loss.targets());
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
  if (!feeder || !device::takes_gpu_paths(bench_.device.kind())) return;
  const auto flush = std::ranges::find(instructions, Kind::flush, &Instruction::kind);
  feeder->reserve(std::count_if(instructions.begin(), flush, [](const Instruction& one) {
    return one.kind == Kind::forward && one.chunk == 0;
  }));
}

void Executor::send(Link& link, const NamedTensors& tensors) {
  const auto lap = bench_.probe.time(Work::communication);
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
