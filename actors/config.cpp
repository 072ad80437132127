#include "actors/config.hpp"

#include "actors/interfaces.hpp"
#include "actors/stage.hpp"

namespace troupe::actors {

Config::Config() {
  add_message_types<caf::id_block::troupe>();
  register_stage_type(*this);
  // Work stealing spins while it waits, on cores that training needs.
  set("scheduler.policy", caf::atom("sharing"));
  // No handler blocks or computes.
  set("scheduler.max-threads", 1);
}

}  // namespace troupe::actors
