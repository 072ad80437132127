#pragma once

// What all actor shells share.

#include <chrono>
#include <exception>
#include <optional>
#include <utility>

#include <caf/actor_system.hpp>
#include <caf/io/middleman.hpp>
#include <caf/send.hpp>
#include <caf/stateful_actor.hpp>
#include <caf/typed_event_based_actor.hpp>

#include "actors/interfaces.hpp"

namespace troupe::actors {

/// An actor's function, for a `State` that has an `Interface`, a constructor from the actor and
/// these arguments, and a `behavior`. The state ends with the actor, and lets go of its handles.
template <class State, class... Arguments>
typename State::Interface::behavior_type run_actor(
    typename State::Interface::template stateful_pointer<std::optional<State>> self,
    Arguments... arguments) {  // NOLINT(performance-unnecessary-value-param): some states keep them
  // An exception ends the actor. This way its supervisor learns which it was.
  self->set_exception_handler([](std::exception_ptr& thrown) -> caf::error {
    try {
      std::rethrow_exception(thrown);
    } catch (const std::exception& error) {
      return caf::make_error(caf::sec::runtime_error, std::string(error.what()));
    }
  });
  return self->state.emplace(self, std::move(arguments)...).behavior();
}

template <class State, class... Arguments>
typename State::Interface spawn_actor(caf::actor_system& system, Arguments... arguments) {
  return system.spawn(run_actor<State, Arguments...>, std::move(arguments)...);
}

/// CAF's timers take whole units.
template <class Duration>
caf::timespan as_timespan(Duration duration) {
  return std::chrono::ceil<caf::timespan>(duration);
}

/// Spawns an actor of a registered type on a node, which may be this one, and calls one of the two.
template <class Handle>
void spawn_on(auto* self, const caf::node_id& node, const char* type, caf::message arguments,
              caf::timespan timeout, auto succeed, auto fail) {
  caf::actor_system& system = self->system();
  if (node != system.node()) {
    // `middleman::remote_spawn` makes this same request, but blocks for the answer.
    self->request(system.middleman().actor_handle(), timeout, caf::spawn_atom::value, node,
                  std::string(type), std::move(arguments), system.message_types<Handle>())
        .then([succeed](
                  const caf::strong_actor_ptr& actor) { succeed(caf::actor_cast<Handle>(actor)); },
              fail);
  } else if (const auto actor = system.spawn<Handle>(type, std::move(arguments))) {
    succeed(*actor);
  } else {
    fail(actor.error());
  }
}

}  // namespace troupe::actors
