#pragma once

// What all actor shells share.

#include <chrono>
#include <exception>
#include <optional>
#include <utility>

#include <caf/actor_system.hpp>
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

}  // namespace troupe::actors
