#pragma once

// The typed interface of each actor, and what CAF needs to carry our messages.

#include <bit>
#include <tuple>
#include <vector>

#include <caf/atom.hpp>
#include <caf/error.hpp>
#include <caf/meta/load_callback.hpp>
#include <caf/type_id.hpp>
#include <caf/typed_actor.hpp>

#include "messages/agents.hpp"
#include "messages/fields.hpp"
#include "messages/protocol.hpp"

namespace troupe {

/// A double that travels as its bits. CAF's own packing mangles a NaN, and never ends on infinity.
class ExactDouble {
 public:
  explicit ExactDouble(double& value) : value_(value) {}

  template <class Inspector>
  friend typename Inspector::result_type inspect(Inspector& inspector, ExactDouble& number) {
    auto bits = std::bit_cast<std::uint64_t>(number.value_);
    return inspector(bits, caf::meta::load_callback([&] {
                       number.value_ = std::bit_cast<double>(bits);
                       return caf::error();
                     }));
  }

 private:
  double& value_;
};

/// The same for a list.
class ExactDoubles {
 public:
  explicit ExactDoubles(std::vector<double>& values) : values_(values) {}

  template <class Inspector>
  friend typename Inspector::result_type inspect(Inspector& inspector, ExactDoubles& list) {
    std::vector<std::uint64_t> bits;
    bits.reserve(list.values_.size());
    for (const double value : list.values_) bits.push_back(std::bit_cast<std::uint64_t>(value));
    return inspector(bits, caf::meta::load_callback([&] {
                       list.values_.clear();
                       for (const auto one : bits)
                         list.values_.push_back(std::bit_cast<double>(one));
                       return caf::error();
                     }));
  }

 private:
  std::vector<double>& values_;
};

template <class Field>
Field& on_the_wire(Field& field) {
  return field;
}

inline ExactDouble on_the_wire(double& field) { return ExactDouble(field); }
inline ExactDoubles on_the_wire(std::vector<double>& field) { return ExactDoubles(field); }

/// How CAF serializes every struct of `messages/`.
template <class Inspector, PlainStruct Message>
typename Inspector::result_type inspect(Inspector& inspector, Message& message) {
  return std::apply([&](auto&... fields) { return inspector(on_the_wire(fields)...); },
                    fields_of(message));
}

namespace events {
using troupe::inspect;
}

namespace actors {

/// An actor's message to itself, when its timer fires.
using tick = caf::tick_atom;

/// Takes the shapes that a stage has defined. Stages and devices both do.
using shape_listener =
    caf::typed_actor<caf::reacts_to<outputs_shapes>, caf::reacts_to<target_shapes>,
                     caf::reacts_to<grads_shapes>>;

/// One per GPU or CPU slot. It owns a thread, and on that the streams, groups and tensors. Its own
/// handlers never block, so a freeze or a stop reaches it while that thread waits on a peer.
using device_actor = shape_listener::extend<
    // From its worker. An admission comes with the scheduler to report to from then on.
    caf::reacts_to<worker_admitted, caf::strong_actor_ptr>, caf::reacts_to<freeze>,
    caf::reacts_to<init_train>, caf::reacts_to<stop_train>,
    // From the scheduler.
    caf::reacts_to<create_comm_id>, caf::reacts_to<init_comm>, caf::reacts_to<store_value>,
    caf::reacts_to<weights_sync>,
    // From its stage.
    caf::reacts_to<run_steps>, caf::reacts_to<run_evaluation>, caf::reacts_to<checkpoint_start>,
    // From its threads: there is something to report, now or soon.
    caf::reacts_to<caf::flush_atom>, caf::reacts_to<tick>>;

/// One per pipeline stage of a replica and generation, created by the scheduler with a remote
/// spawn. It turns grants into instruction lists for its device, and agrees on shapes with its
/// neighbours.
using stage_actor =
    shape_listener::extend<caf::reacts_to<stage_peer, shape_listener>, caf::reacts_to<sampler_sync>,
                           caf::reacts_to<next_epoch_start>, caf::reacts_to<one_step_start>,
                           caf::reacts_to<next_epoch_end>, caf::reacts_to<evaluation_start>,
                           caf::reacts_to<checkpoint_start>>;

/// One per worker or sampler process. It registers, keeps the lease, and supervises the stage and
/// the device.
using worker_actor = caf::typed_actor<
    // From the scheduler.
    caf::reacts_to<worker_admitted>, caf::reacts_to<worker_refused>, caf::reacts_to<worker_dropped>,
    caf::reacts_to<worker_accepted>, caf::reacts_to<heartbeat>, caf::reacts_to<freeze>,
    caf::reacts_to<init_train>, caf::reacts_to<barrier_passed>, caf::reacts_to<stop_train>,
    // From its own process. A `connect_atom` brings a scheduler in place of one that was lost.
    caf::reacts_to<caf::connect_atom, caf::strong_actor_ptr>, caf::reacts_to<stage_started>,
    caf::reacts_to<barrier_reached>, caf::reacts_to<stop_request>, caf::reacts_to<tick>>;

/// One per job. It owns ranks, the plan, progress, checkpoints and the rendezvous store.
using scheduler_actor = caf::typed_actor<
    // From workers.
    caf::reacts_to<worker_reg, worker_actor, device_actor>, caf::reacts_to<heartbeat>,
    caf::reacts_to<worker_leaving>, caf::reacts_to<barrier_reached>,
    // From devices.
    caf::reacts_to<worker_ready>, caf::reacts_to<state_report>, caf::reacts_to<task_done>,
    caf::reacts_to<comm_id_created>, caf::reacts_to<store_set>, caf::reacts_to<store_get>,
    caf::reacts_to<one_step_done>, caf::reacts_to<observed>, caf::reacts_to<evaluation_done>,
    caf::reacts_to<checkpoint_done>,
    // From the run folder.
    caf::reacts_to<checkpoint_found>, caf::reacts_to<journal_synced>,
    caf::reacts_to<history_written>, caf::reacts_to<checkpoint_published>,
    // From anyone.
    caf::reacts_to<notice>, caf::reacts_to<member_failed>, caf::reacts_to<stop_request>,
    caf::replies_to<checkpoint_request>::with<command_result>,
    caf::replies_to<scale_request>::with<command_result>,
    caf::replies_to<status_get>::with<job_status>, caf::replies_to<ranks_get>::with<ranks>,
    caf::reacts_to<tick>>;

/// One per host that waits for jobs. All it does itself is tell what the host has.
using agent_actor = caf::typed_actor<caf::replies_to<agent_get>::with<agent_info>>;

/// One per host and scheduler, created on the agent with a remote spawn. It has that host's
/// processes started, watched and restarted.
using supervisor_actor = caf::typed_actor<
    // From the host manager.
    caf::reacts_to<supervisor_staffing>, caf::reacts_to<supervisor_end>,
    // From its own process.
    caf::reacts_to<supervisor_report>>;

/// One per job with `cluster.hosts`, beside the scheduler. It keeps a supervisor on each host.
using host_manager_actor = caf::typed_actor<
    // From its own process.
    caf::reacts_to<events::Staffing>, caf::reacts_to<agent_found, caf::strong_actor_ptr>,
    caf::reacts_to<supervisor_end>, caf::reacts_to<tick>,
    // From supervisors.
    caf::reacts_to<supervisor_report>>;

}  // namespace actors
}  // namespace troupe

// clang-format off
CAF_BEGIN_TYPE_ID_BLOCK(troupe, first_custom_type_id)
  CAF_ADD_TYPE_ID(troupe, (troupe::worker_reg))
  CAF_ADD_TYPE_ID(troupe, (troupe::worker_admitted))
  CAF_ADD_TYPE_ID(troupe, (troupe::worker_ready))
  CAF_ADD_TYPE_ID(troupe, (troupe::worker_accepted))
  CAF_ADD_TYPE_ID(troupe, (troupe::worker_refused))
  CAF_ADD_TYPE_ID(troupe, (troupe::heartbeat))
  CAF_ADD_TYPE_ID(troupe, (troupe::worker_dropped))
  CAF_ADD_TYPE_ID(troupe, (troupe::worker_leaving))
  CAF_ADD_TYPE_ID(troupe, (troupe::ranks_get))
  CAF_ADD_TYPE_ID(troupe, (troupe::ranks))
  CAF_ADD_TYPE_ID(troupe, (troupe::freeze))
  CAF_ADD_TYPE_ID(troupe, (troupe::state_report))
  CAF_ADD_TYPE_ID(troupe, (troupe::init_train))
  CAF_ADD_TYPE_ID(troupe, (troupe::init_stage))
  CAF_ADD_TYPE_ID(troupe, (troupe::stage_started))
  CAF_ADD_TYPE_ID(troupe, (troupe::stage_peer))
  CAF_ADD_TYPE_ID(troupe, (troupe::create_comm_id))
  CAF_ADD_TYPE_ID(troupe, (troupe::comm_id_created))
  CAF_ADD_TYPE_ID(troupe, (troupe::init_comm))
  CAF_ADD_TYPE_ID(troupe, (troupe::weights_sync))
  CAF_ADD_TYPE_ID(troupe, (troupe::task_done))
  CAF_ADD_TYPE_ID(troupe, (troupe::store_set))
  CAF_ADD_TYPE_ID(troupe, (troupe::store_get))
  CAF_ADD_TYPE_ID(troupe, (troupe::store_value))
  CAF_ADD_TYPE_ID(troupe, (troupe::sampler_sync))
  CAF_ADD_TYPE_ID(troupe, (troupe::next_epoch_start))
  CAF_ADD_TYPE_ID(troupe, (troupe::one_step_start))
  CAF_ADD_TYPE_ID(troupe, (troupe::next_epoch_end))
  CAF_ADD_TYPE_ID(troupe, (troupe::evaluation_start))
  CAF_ADD_TYPE_ID(troupe, (troupe::run_steps))
  CAF_ADD_TYPE_ID(troupe, (troupe::run_evaluation))
  CAF_ADD_TYPE_ID(troupe, (troupe::one_step_done))
  CAF_ADD_TYPE_ID(troupe, (troupe::observed))
  CAF_ADD_TYPE_ID(troupe, (troupe::evaluation_done))
  CAF_ADD_TYPE_ID(troupe, (troupe::outputs_shapes))
  CAF_ADD_TYPE_ID(troupe, (troupe::target_shapes))
  CAF_ADD_TYPE_ID(troupe, (troupe::grads_shapes))
  CAF_ADD_TYPE_ID(troupe, (troupe::checkpoint_start))
  CAF_ADD_TYPE_ID(troupe, (troupe::checkpoint_done))
  CAF_ADD_TYPE_ID(troupe, (troupe::journal_synced))
  CAF_ADD_TYPE_ID(troupe, (troupe::history_written))
  CAF_ADD_TYPE_ID(troupe, (troupe::checkpoint_published))
  CAF_ADD_TYPE_ID(troupe, (troupe::checkpoint_found))
  CAF_ADD_TYPE_ID(troupe, (troupe::checkpoint_request))
  CAF_ADD_TYPE_ID(troupe, (troupe::scale_request))
  CAF_ADD_TYPE_ID(troupe, (troupe::command_result))
  CAF_ADD_TYPE_ID(troupe, (troupe::status_get))
  CAF_ADD_TYPE_ID(troupe, (troupe::job_status))
  CAF_ADD_TYPE_ID(troupe, (troupe::notice))
  CAF_ADD_TYPE_ID(troupe, (troupe::member_failed))
  CAF_ADD_TYPE_ID(troupe, (troupe::stop_request))
  CAF_ADD_TYPE_ID(troupe, (troupe::stop_train))
  CAF_ADD_TYPE_ID(troupe, (troupe::barrier_reached))
  CAF_ADD_TYPE_ID(troupe, (troupe::barrier_passed))
  CAF_ADD_TYPE_ID(troupe, (troupe::agent_get))
  CAF_ADD_TYPE_ID(troupe, (troupe::agent_info))
  CAF_ADD_TYPE_ID(troupe, (troupe::agent_found))
  CAF_ADD_TYPE_ID(troupe, (troupe::init_supervisor))
  CAF_ADD_TYPE_ID(troupe, (troupe::supervisor_staffing))
  CAF_ADD_TYPE_ID(troupe, (troupe::supervisor_end))
  CAF_ADD_TYPE_ID(troupe, (troupe::supervisor_report))
  CAF_ADD_TYPE_ID(troupe, (troupe::events::Staffing))
  CAF_ADD_TYPE_ID(troupe, (troupe::actors::agent_actor))
  CAF_ADD_TYPE_ID(troupe, (troupe::actors::supervisor_actor))
  CAF_ADD_TYPE_ID(troupe, (troupe::actors::host_manager_actor))
  CAF_ADD_TYPE_ID(troupe, (troupe::actors::shape_listener))
  CAF_ADD_TYPE_ID(troupe, (troupe::actors::device_actor))
  CAF_ADD_TYPE_ID(troupe, (troupe::actors::stage_actor))
  CAF_ADD_TYPE_ID(troupe, (troupe::actors::worker_actor))
  CAF_ADD_TYPE_ID(troupe, (troupe::actors::scheduler_actor))
CAF_END_TYPE_ID_BLOCK(troupe)
// clang-format on
