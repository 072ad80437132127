#include "runtime/trainers/learner.hpp"

#include <c10/core/GradMode.h>

#include "runtime/trainers/updates.hpp"

namespace troupe::trainers {

using watch::Work;

Learner::Learner(const Workshop& shop, tables::Client client, Route route)
    : shop_(shop),
      client_(std::move(client)),
      route_(std::move(route)),
      lane_(shop, client_, route_ ? std::optional(0) : std::nullopt) {}

Batch Learner::request(const plan::Slice& slice) {
  const auto reading = lane_.probe().time(Work::reading);
  Batch batch(shop_, shop_.read(engine::DataSet::train, slice), client_.shards());
  const auto sending = lane_.probe().time(Work::communication);
  for (std::size_t shard = 0; shard < client_.shards(); ++shard) {
    tables::Pull pull = batch.pull_from(shard);
    pull.dense = lane_.followed();
    client_.send(shard, std::move(pull));
  }
  return batch;
}

std::vector<tables::Pulled> Learner::receive() {
  std::vector<tables::Pulled> answers;
  lane_.on_peers(Work::communication, [&] {
    for (std::size_t shard = 0; shard < client_.shards(); ++shard)
      answers.push_back(client_.receive<tables::Pull>(shard));
  });
  return answers;
}

Lesson Learner::learn(const Batch& batch, const std::vector<tables::Pulled>& answers,
                      const engine::Pass& pass) {
  const c10::AutoGradMode gradients(pass.training);
  lane_.begin_pass(pass, &batch.samples());
  const auto forward = lane_.probe().time(Work::forward);
  lane_.take(lane_.followed(), answers);
  const Feed feed = batch.feed(batch.rows_in(answers));
  RoundTrip trip = route_ ? route_(lane_, feed, pass) : lane_.train(feed, pass);
  lane_.finish();
  lane_.probe().end_pass();
  lane_.probe().check_variables();
  if (!pass.training) return {trip.vote, {}, std::move(trip.losses)};

  const auto backward = lane_.probe().time(Work::backward);
  std::vector<tables::Gradients> by_shard = lane_.gradients_by_shard(client_.shards());
  const double norm = std::hypot(std::hypot(trip.vote.gradient_norm, lane_.gradient_norm()),
                                 batch.push_rows_into(by_shard, trip.input_gradients));
  return {with_norm(trip.vote, norm), std::move(by_shard), std::move(trip.losses)};
}

engine::Evaluation evaluate(const Workshop& shop, tables::Client& client) {
  Lane lane(shop, client);
  const c10::NoGradGuard no_gradients;
  const models::Loss& loss = *shop.materials.loss;
  const plan::Deal deal = plan::evaluation_deal(shop.plan, shop.materials.sources.test->size());
  const plan::Span share = deal.share_at({});
  engine::Evaluation evaluation;
  models::Totals totals;
  for (std::int64_t number = share.begin; number < share.end; ++number) {
    shop.check_stop();
    const plan::Slice slice = deal.slice_of({}, number);
    const Batch batch(shop, shop.read(engine::DataSet::test, slice), client.shards());
    const Feed feed = batch.feed(
        batch.rows_in(client.ask_each([&](std::size_t shard) { return batch.pull_from(shard); })));
    Flight flight{{.micro_batch = number}};
    lane.forward(flight, feed.inputs);
    totals.add(loss.loss(flight.outputs, feed.targets));
    for (const models::Tally& metric : loss.metrics(flight.outputs, feed.targets))
      totals.add(metric);
    evaluation.samples += slice.count;
  }
  evaluation.totals = totals.read();
  return evaluation;
}

}  // namespace troupe::trainers
