#include "runtime/job/suggest.hpp"
#include "runtime/training/trainers/learner.hpp"
#include "runtime/training/trainers/relay.hpp"

namespace troupe::training {
namespace {

Call wait_for(ModelCopy& copy, NextStage& next_stage, const Call& call) {
  return copy.on_peers(watch::Work::waiting, [&] { return next_stage.call(call); });
}

/// The later stages do all the rest, the loss included.
RoundTrip through_pipeline(NextStage& next_stage, ModelCopy& copy, const Feed& feed,
                           const Pass& pass) {
  ChunkPass chunk{pass};
  copy.forward(chunk, feed.inputs);
  Call answer = wait_for(copy, next_stage, {pass.step, {}, {{chunk.outputs}, feed.targets}});
  copy.backward(chunk, answer.feed.inputs.tensors);
  return {answer.vote, std::move(chunk.input_gradients), std::move(answer.losses)};
}

/// The service is called once for each pass. What it is not sent goes round it.
RoundTrip through_service(const job::Job& job, NextStage& next_stage, ModelCopy& copy,
                          const Feed& feed, const Pass& pass) {
  ChunkPass before{pass};
  copy.forward(before, feed.inputs);
  const NamedTensors sent = named_by(job, "offload.send", job.offload.send, before.outputs);
  Delivery inputs = wait_for(copy, next_stage, {pass.step, {}, {{sent}}}).feed.inputs;
  NamedTensors passing = before.outputs;
  std::erase_if(passing, [&](const auto& one) {
    return sent.contains(one.first) || inputs.tensors.contains(one.first);
  });
  for (const auto& [name, tensor] : passing) {
    if (!tensor.defined()) continue;
    inputs.tensors[name] = tensor.detach();
    if (tensor.requires_grad()) inputs.wanting_gradients.insert(name);
  }

  ChunkPass after{pass};
  after.pass.chunk = 2;
  copy.forward(after, inputs);
  RoundTrip trip = copy.score(after, feed.targets);
  copy.backward(after);

  NamedTensors gradients;
  for (const auto& entry : passing) gradients.insert(after.input_gradients.extract(entry.first));
  Call answer = wait_for(copy, next_stage, {pass.step, trip.vote, {{after.input_gradients}}});
  gradients.merge(answer.feed.inputs.tensors);
  copy.backward(before, gradients);
  return {answer.vote, std::move(before.input_gradients), std::move(trip.losses)};
}

}  // namespace

Route make_route(const TableContext& context, net::Gateway& gateway) {
  if (!context.job.train.is_split()) return nullptr;
  return [&job = context.job, next_stage = std::make_shared<NextStage>(context, gateway)](
             ModelCopy& copy, const Feed& feed, const Pass& pass) {
    return job.train.trainer == job::Trainer::offload
               ? through_service(job, *next_stage, copy, feed, pass)
               : through_pipeline(*next_stage, copy, feed, pass);
  };
}

NamedTensors named_by(const job::Job& job, const std::string& key,
                      const std::vector<std::string>& names, const NamedTensors& tensors) {
  for (const std::string& name : names) {
    if (tensors.contains(name)) continue;
    std::vector<std::string> known;
    for (const auto& entry : tensors) known.push_back(entry.first);
    throw job.error_at(key, job::not_one_of(name, known));
  }
  return names.empty() ? tensors : models::select(tensors, names);
}

}  // namespace troupe::training
