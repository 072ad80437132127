// What whole jobs cannot show, as it depends on who comes first.

#include <set>
#include <thread>

#include "runtime/tables/geo_cache.hpp"
#include "runtime/tables/key_index.hpp"
#include "runtime/tables/push_combiner.hpp"
#include "tests/support/checks.hpp"

namespace troupe::tables {
namespace {

constexpr Key key = 7;

/// One dense value and two tables of rows of one, all from zero, under SGD with a rate of 1.
struct Server {
  Server() { client().ask(0, Create{catalogue}); }

  Client client() {
    return Client([this](const Request& request) { return store.handle(request); });
  }

  const SparseSpec rows{.width = 1, .rule = {Method::sgd}, .shrinking = {0.5F, 0.8F, 2}};
  const Catalogue catalogue{{{"w", {1}, 1, {Method::sgd}}}, {rows, rows}};
  Store store;
};

Update plain_step(float scale = 1) { return {{{scale, 1}}, {{scale, 1}, {scale, 1}}}; }

/// Moves the dense value and the row by that much, and counts a show and a click.
Gradients change_by(float change, Key row = key) {
  return {{{0, {-change}}}, {{0, {row}, {1, 1, no_slot, -change}}}};
}

/// The dense value, the row, and its shows.
Floats values_in(Client client, std::size_t table = 0, Key row = key) {
  const Pulled pulled = client.ask(0, Pull{{0}, {{table, {row}}}});
  return {pulled.dense[0][0], pulled.sparse[0].vectors[0], pulled.sparse[0].counts[shows]};
}

TEST_CASE("geo sends a share of each worker's change, and takes the others'") {
  Server server;
  const GeoOptions options{.workers = 2, .pushes = 2, .most_rows = 100, .dense = {0}};
  GeoCache first(server.catalogue, server.client(), options);
  GeoCache second(server.catalogue, server.client(), options);
  const auto at = [](GeoCache& cache) {
    return Client([&](const Request& request) { return cache.handle(request); });
  };

  at(first).send(0, Push{change_by(3), plain_step()});
  at(second).send(0, Push{change_by(10), plain_step()});
  CHECK(values_in(server.client()) == Floats{0, 0, 0});
  at(first).send(0, Push{change_by(1), plain_step()});
  CHECK(values_in(server.client()) == Floats{2, 2, 2});
  CHECK(values_in(at(first)) == Floats{4, 4, 2});

  second.exchange();
  CHECK(values_in(server.client()) == Floats{7, 7, 3});
  CHECK(values_in(at(second)) == Floats{12, 12, 3});
}

TEST_CASE("a combiner pushes the sum once, and does not wait for a thread that has left") {
  Server server;
  PushCombiner combiner({});
  for (int thread = 0; thread < 3; ++thread) combiner.join();
  {
    const auto push = [&](float change, float scale) {
      Client client = server.client();
      combiner.push(client, {{change_by(change), plain_step(scale)}});
    };
    const std::jthread first(push, 8.F, 0.5F);
    const std::jthread second(push, 8.F, 0.25F);
    combiner.leave();
  }
  CHECK(values_in(server.client()) == Floats{6, 6, 2});
  CHECK(server.client().ask(0, ReadDense{0}).steps == 1);
}

TEST_CASE("a step is applied once, whoever commits it and however often it is staged") {
  Server server;
  Client client = server.client();
  client.ask(0, Stage{1, 0, change_by(100)});
  client.ask(0, Stage{1, 0, change_by(1)});
  client.ask(0, Stage{1, 1, change_by(2)});
  CHECK(client.ask(0, Measure{1}).value == 18);
  CHECK(values_in(server.client()) == Floats{0, 0, 0});
  client.ask(0, Commit{1, plain_step()});
  client.ask(0, Commit{1, plain_step()});
  CHECK(values_in(server.client()) == Floats{3, 3, 2});

  client.ask(0, Stage{2, 0, change_by(4)});
  client.ask(0, Commit{2, plain_step()});
  CHECK(values_in(server.client()) == Floats{7, 7, 3});
}

TEST_CASE("a shrink drops rows with a low score, and those that have long gone unseen") {
  Server server;
  Client client = server.client();
  // Scores of 1.5, 1.7 and 100, which a shrink halves.
  const Rows rows{0, {1, 2, 3}, {6, 1, no_slot, 0, 8, 1, no_slot, 0, 100, 100, no_slot, 0}};
  client.send(0, Push{{{}, {rows}}, plain_step()});
  const auto rows_after = [&](std::int64_t turn) {
    client.ask(0, Maintain{.turn = turn, .shrunk = {0}});
    return client.ask(0, Inspect{}).rows[0];
  };
  CHECK(rows_after(1) == 2);
  CHECK(rows_after(1) == 2);
  CHECK(values_in(server.client(), 0, 2)[2] == 4);
  CHECK(rows_after(2) == 1);
  CHECK(rows_after(3) == 0);
}

TEST_CASE("a copy may take only the keys that were pushed since the last") {
  Server server;
  Client client = server.client();
  client.send(0, Push{change_by(1, 1), plain_step()});
  client.send(0, Push{change_by(1, 2), plain_step()});
  client.ask(0, Maintain{.turn = 1, .sparse = {{0, 1}}, .only_pushed = true});
  client.ask(0, Add{{{}, {{1, {1}, {0, 0, no_slot, 50}}}}});
  client.send(0, Push{change_by(4, 2), plain_step()});

  client.ask(0, Maintain{.turn = 2, .sparse = {{0, 1}}, .only_pushed = true});
  CHECK(values_in(server.client(), 1, 1)[1] == 51);
  CHECK(values_in(server.client(), 1, 2)[1] == 5);
  client.ask(0, Maintain{.turn = 3, .sparse = {{0, 1}}});
  CHECK(values_in(server.client(), 1, 1)[1] == 1);
}

TEST_CASE("a batch of thousands has each key once, and each place leads to its own") {
  std::uint64_t draws = 0;
  Keys keys(30'000);
  for (Key& one : keys) one = scramble(scramble(++draws) % 20'000);  // of which 0 gives padding
  Keys present = keys;
  std::erase(present, padding);
  const std::vector<std::int64_t> widths = {1, 2};
  const KeyIndex index(keys, widths, 1);
  CHECK(index.rows() == std::ssize(std::set(present.begin(), present.end())));
  Keys reached;
  for (const std::int32_t row : index.rows_by_bag().items) reached.push_back(index.keys_of(0)[row]);
  CHECK(std::ranges::equal(reached, present));
}

TEST_CASE("a pull makes no row, and padding reads zeros") {
  SparseTable table({.width = 2, .initial_range = 1});
  const Floats vectors = table.pull({padding, key}).vectors;
  CHECK(Floats{vectors[0], vectors[1]} == Floats{0, 0});
  CHECK(vectors[2] != 0);
  CHECK(table.size() == 0);
}

}  // namespace
}  // namespace troupe::tables
