#include "actors/device_work.hpp"

#include <utility>

#include "runtime/job/job_file.hpp"
#include "runtime/os/host.hpp"

namespace troupe::actors {

DeviceWork::DeviceWork(MemberId member, std::unique_ptr<engine::Engine> engine,
                       std::shared_ptr<Outbox> outbox, std::stop_token stop)
    : member_(member),
      engine_(std::move(engine)),
      outbox_(std::move(outbox)),
      stop_(std::move(stop)) {}

void DeviceWork::run(const init_train& order) {
  generation_ = order.generation;
  plan_ = order.plan;
  const job::Job job = job::parse(order.job, "the scheduler's job").job;
  files_.folder = job.output;
  engine_->load(job, plan_);
  runner_.emplace(*engine_, job, order.last_step);
  outbox_->send(task_done{generation_, plan_.rank, Task::init_train});
}

void DeviceWork::run(const create_comm_id& order) {
  outbox_->send(comm_id_created{generation_, plan_.rank, order.group, engine_->create_comm_id()});
}

void DeviceWork::run(const init_comm& order, const std::shared_ptr<comm::Rendezvous>& store,
                     const std::shared_ptr<engine::ShapeTable>& shapes) {
  const auto tell = [this](const std::string& text) { outbox_->send(notice{generation_, text}); };
  const auto define = [this](engine::ShapeUse use, ShapeDefinition definition) {
    switch (use) {
      case engine::ShapeUse::outputs:
        return outbox_->send(outputs_shapes{generation_, std::move(definition)});
      case engine::ShapeUse::targets:
        return outbox_->send(target_shapes{generation_, std::move(definition)});
      case engine::ShapeUse::gradients:
        return outbox_->send(grads_shapes{generation_, std::move(definition)});
    }
  };
  engine_->connect({order.groups, order.host_starts, store, stop_, tell, shapes, define});
  outbox_->send(task_done{generation_, plan_.rank, Task::init_comm});
}

void DeviceWork::run(const weights_sync& order) {
  engine_->sync_weights(order.source_replica);
  outbox_->send(task_done{generation_, plan_.rank, Task::weights_sync});
}

void DeviceWork::run(const run_steps& order) {
  engine::Batch batch{order.first, order.seed, order.cursor};
  for (; batch.step <= order.last && !stop_.stop_requested(); ++batch.step) {
    StepReport report = runner_->run(batch, order.instructions);
    report.time = os::unix_time();
    outbox_->send_soon(generation_, plan_.rank, report);
    batch.cursor.offset += order.samples;
  }
}

void DeviceWork::run(const run_evaluation& order) {
  engine::Evaluation share = engine_->evaluate(order.instructions);
  outbox_->send(evaluation_done{generation_, plan_.rank, order.step, share.samples,
                                std::move(share.totals), os::unix_time()});
}

void DeviceWork::run(const save_model& /*order*/) {
  engine_->save_model(files_.model_part(generation_, plan_.coordinate().stage));
  outbox_->send(task_done{generation_, plan_.rank, Task::save_model});
}

void DeviceWork::report_failure() {
  failed_ = true;
  member_failed failure{generation_, member_, Fault::own, "an exception of an unknown type"};
  const auto blame = [&](Fault fault, const std::exception& error) {
    failure.fault = fault;
    failure.cause = headline_of(error);
  };
  try {
    throw;
  } catch (const InputError& error) {
    blame(Fault::input, error);
  } catch (const control::JobError& error) {
    blame(Fault::job, error);
  } catch (const PeerError& error) {
    blame(Fault::peer, error);
  } catch (const std::exception& error) {
    blame(Fault::own, error);
  } catch (...) {
  }
  outbox_->send(std::move(failure));
}

void DeviceWork::close() {
  runner_.reset();
  engine_.reset();
}

}  // namespace troupe::actors
