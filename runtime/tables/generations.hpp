#pragma once

// What rank 0 does to the servers as a generation begins.

#include <algorithm>
#include <optional>

#include "messages/protocol.hpp"
#include "runtime/tables/client.hpp"

namespace troupe::tables {

/// The last turn of maintenance that belongs to a step.
constexpr std::int64_t closing_turn(Step step) { return 2 * step + 1; }

inline Stamp stamp_of(std::uint64_t load, std::size_t server, const Client& client) {
  return {load, static_cast<int>(server), static_cast<int>(client.servers())};
}

/// Gives them empty tables, to be filled with the state that the generation starts from.
inline void create(Client& client, const Catalogue& catalogue, const init_train& order) {
  const std::uint64_t load = scramble(order.tables.session) + order.generation;
  client.ask_each([&](std::size_t server) {
    return Create{catalogue, stamp_of(load, server, client), order.step, closing_turn(order.step)};
  });
}

/// Has all commit the last step that any has. Gives a server that no longer has its part of their
/// one state, if there is one.
inline std::optional<std::size_t> roll_forward(Client& client) {
  const std::vector<Status> all = client.ask_all(Inspect{});
  for (std::size_t server = 0; server < all.size(); ++server) {
    if (!all[server].is_whole || all[server].stamp != stamp_of(all[0].stamp.load, server, client))
      return server;
  }
  const auto step_of = [](const Status& status) { return status.last_commit.step; };
  client.ask_all(std::ranges::max_element(all, {}, step_of)->last_commit);
  return std::nullopt;
}

}  // namespace troupe::tables
