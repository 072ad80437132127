#include "runtime/trainers/routes.hpp"

#include "runtime/job/suggest.hpp"
#include "runtime/trainers/relay.hpp"

namespace troupe::trainers {
namespace {

template <class Call>
Parcel wait_for(Lane& lane, Call call) {
  return lane.on_peers(watch::Work::waiting, call);
}

/// The later stages do all the rest, the loss included.
RoundTrip through_pipeline(Onward& onward, Lane& lane, const Feed& feed, const engine::Pass& pass) {
  Flight flight{pass};
  lane.forward(flight, feed.inputs);
  Parcel answer = wait_for(lane, [&] {
    return onward.call({pass.step, {}, {detached(flight.outputs), feed.targets}});
  });
  lane.backward(flight, answer.feed.inputs.tensors);
  return {answer.vote, std::move(flight.input_gradients), std::move(answer.losses)};
}

/// The service is called once for each pass. What it is not sent goes round it.
RoundTrip through_service(const job::Job& job, Onward& onward, Lane& lane, const Feed& feed,
                          const engine::Pass& pass) {
  Flight before{pass};
  lane.forward(before, feed.inputs);
  const NamedTensors sent = named_by(job, "offload.send", job.offload.send, before.outputs);
  engine::Delivery inputs = wait_for(lane, [&] {
                              return onward.call({pass.step, {}, {detached(sent)}});
                            }).feed.inputs;
  NamedTensors passing = before.outputs;
  std::erase_if(passing, [&](const auto& one) {
    return sent.contains(one.first) || inputs.tensors.contains(one.first);
  });
  engine::Delivery beside = detached(passing);
  inputs.tensors.merge(beside.tensors);
  inputs.wanting_gradients.merge(beside.wanting_gradients);

  Flight after{pass};
  after.pass.chunk = 2;
  lane.forward(after, inputs);
  const Vote vote = lane.score(after, feed.targets);
  lane.backward(after);

  NamedTensors gradients;
  for (const auto& entry : passing) gradients.insert(after.input_gradients.extract(entry.first));
  Parcel answer = wait_for(lane, [&] {
    return onward.call_again({pass.step, vote, {{after.input_gradients}}});
  });
  gradients.merge(answer.feed.inputs.tensors);
  lane.backward(before, gradients);
  return {answer.vote, std::move(before.input_gradients), std::move(after.losses)};
}

}  // namespace

Route make_route(const Workshop& shop, net::Door& door) {
  if (!shop.job.train.is_split()) return nullptr;
  return [&job = shop.job, onward = std::make_shared<Onward>(shop, door)](
             Lane& lane, const Feed& feed, const engine::Pass& pass) {
    return job.train.trainer == job::Trainer::offload
               ? through_service(job, *onward, lane, feed, pass)
               : through_pipeline(*onward, lane, feed, pass);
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

}  // namespace troupe::trainers
