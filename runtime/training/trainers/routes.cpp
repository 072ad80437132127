#include "runtime/training/trainers/routes.hpp"

#include "runtime/job/suggest.hpp"
#include "runtime/training/trainers/relay.hpp"

namespace troupe::training {
namespace {

template <class Call>
Parcel wait_for(ModelCopy& copy, Call call) {
  return copy.on_peers(watch::Work::waiting, call);
}

/// The later stages do all the rest, the loss included.
RoundTrip through_pipeline(Onward& onward, ModelCopy& copy, const Feed& feed, const Pass& pass) {
  Flight flight{pass};
  copy.forward(flight, feed.inputs);
  Parcel answer = wait_for(copy, [&] {
    return onward.call({pass.step, {}, {detached(flight.outputs), feed.targets}});
  });
  copy.backward(flight, answer.feed.inputs.tensors);
  return {answer.vote, std::move(flight.input_gradients), std::move(answer.losses)};
}

/// The service is called once for each pass. What it is not sent goes round it.
RoundTrip through_service(const job::Job& job, Onward& onward, ModelCopy& copy, const Feed& feed,
                          const Pass& pass) {
  Flight before{pass};
  copy.forward(before, feed.inputs);
  const NamedTensors sent = named_by(job, "offload.send", job.offload.send, before.outputs);
  Delivery inputs = wait_for(copy, [&] {
                      return onward.call({pass.step, {}, {detached(sent)}});
                    }).feed.inputs;
  NamedTensors passing = before.outputs;
  std::erase_if(passing, [&](const auto& one) {
    return sent.contains(one.first) || inputs.tensors.contains(one.first);
  });
  Delivery beside = detached(passing);
  inputs.tensors.merge(beside.tensors);
  inputs.wanting_gradients.merge(beside.wanting_gradients);

  Flight after{pass};
  after.pass.chunk = 2;
  copy.forward(after, inputs);
  const Vote vote = copy.score(after, feed.targets);
  copy.backward(after);

  NamedTensors gradients;
  for (const auto& entry : passing) gradients.insert(after.input_gradients.extract(entry.first));
  Parcel answer = wait_for(copy, [&] {
    return onward.call_again({pass.step, vote, {{after.input_gradients}}});
  });
  gradients.merge(answer.feed.inputs.tensors);
  copy.backward(before, gradients);
  return {answer.vote, std::move(before.input_gradients), std::move(after.losses)};
}

}  // namespace

Route make_route(const TableContext& context, net::Gateway& gateway) {
  if (!context.job.train.is_split()) return nullptr;
  return [&job = context.job, onward = std::make_shared<Onward>(context, gateway)](
             ModelCopy& copy, const Feed& feed, const Pass& pass) {
    return job.train.trainer == job::Trainer::offload
               ? through_service(job, *onward, copy, feed, pass)
               : through_pipeline(*onward, copy, feed, pass);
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
