#include "runtime/training/trainers/learner.hpp"

#include <c10/core/GradMode.h>

#include "runtime/training/trainers/table_context.hpp"

namespace troupe::training {

using watch::Work;

Learner::Learner(const TableContext& context, tables::Client client, Route route)
    : context_(context),
      client_(std::move(client)),
      route_(std::move(route)),
      copy_(context, client_, route_ ? std::optional(0) : std::nullopt) {}

Batch Learner::request(const plan::Slice& slice) {
  const auto reading = copy_.probe().time(Work::reading);
  Batch batch(context_, context_.read(DataSet::train, slice), client_.servers());
  const auto sending = copy_.probe().time(Work::communication);
  for (std::size_t server = 0; server < client_.servers(); ++server) {
    tables::Pull pull = batch.pull_from(server);
    pull.dense = copy_.followed();
    client_.send(server, std::move(pull));
  }
  return batch;
}

std::vector<tables::Pulled> Learner::receive() {
  std::vector<tables::Pulled> answers;
  copy_.on_peers(Work::communication, [&] {
    for (std::size_t server = 0; server < client_.servers(); ++server)
      answers.push_back(client_.receive<tables::Pull>(server));
  });
  return answers;
}

BatchGradients Learner::learn(const Batch& batch, const std::vector<tables::Pulled>& answers,
                              const Pass& pass) {
  const c10::AutoGradMode grad_mode(pass.training);
  copy_.begin_pass(pass, &batch.samples());
  const auto forward = copy_.probe().time(Work::forward);
  copy_.take(copy_.followed(), answers);
  const Feed feed = batch.feed(batch.rows_in(answers));
  RoundTrip trip = route_ ? route_(copy_, feed, pass) : copy_.train(feed, pass);
  copy_.finish();
  copy_.probe().end_pass();
  copy_.probe().check_variables();
  if (!pass.training) return {trip.vote, {}, std::move(trip.losses)};

  const auto backward = copy_.probe().time(Work::backward);
  std::vector<tables::Gradients> by_server = copy_.gradients_by_server(client_.servers());
  const double norm = std::hypot(std::hypot(trip.vote.gradient_norm, copy_.gradient_norm()),
                                 batch.push_rows_into(by_server, trip.input_gradients));
  return {with_norm(trip.vote, norm), std::move(by_server), std::move(trip.losses)};
}

worker::Evaluation evaluate(const TableContext& context, tables::Client& client) {
  ModelCopy copy(context, client);
  const c10::NoGradGuard no_gradients;

  const plan::Deal deal =
      plan::evaluation_deal(context.plan, context.materials.sources.test->size());
  const plan::Span share = deal.share_at({});
  worker::Evaluation evaluation;
  models::Totals totals;
  for (std::int64_t number = share.begin; number < share.end; ++number) {
    context.check_stop();
    const plan::Slice slice = deal.slice_of({}, number);
    const Batch batch(context, context.read(DataSet::test, slice), client.servers());
    const Feed feed = batch.feed(batch.rows_in(
        client.ask_each([&](std::size_t server) { return batch.pull_from(server); })));
    ChunkPass chunk{{.micro_batch = number}};
    copy.forward(chunk, feed.inputs);
    totals.add_scores(*context.materials.loss, chunk.outputs, feed.targets);
    evaluation.samples += slice.count;
  }
  evaluation.totals = totals.read();
  return evaluation;
}

}  // namespace troupe::training
