#include "actors/device_work.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/job/job_file.hpp"
#include "runtime/models/user_error.hpp"
#include "runtime/os/host.hpp"

namespace troupe::actors {

using Doing = Activity::Kind;

namespace {

std::string describe(const models::UserError& error, int rank, const Activity& activity) {
  const bool evaluates = error.step == 0 && activity.kind == Doing::evaluating;
  return concat("worker ", rank, " failed in ", evaluates ? "the evaluation after " : "", "step ",
                error.step > 0 ? error.step : activity.step, ": ", error.what());
}

member_failed failure_of(const std::exception_ptr& thrown, Generation generation, MemberId member,
                         int rank, const Activity& activity) {
  member_failed failure{generation, member, Fault::own, "an exception of an unknown type"};
  const auto blame = [&](Fault fault, const std::exception& error) {
    failure.fault = fault;
    failure.cause = headline_of(error);
    // As when memory runs out, where LibTorch's stack trace has no heading.
    failure.cause.resize(std::min(failure.cause.size(), failure.cause.find("\nframe #")));
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    blame(Fault::input, error);
  } catch (const models::UserError& error) {
    blame(Fault::own, error);
    if (error.is_quit) {
      failure.fault = Fault::quit;
      failure.cause = concat("worker ", rank, ' ', error.what());
    } else if (error.step > 0 || activity.kind != Doing::loading) {
      failure.fault = Fault::user;
      failure.cause = describe(error, rank, activity);
    }
  } catch (const worker::JobError& error) {
    blame(Fault::job, error);
  } catch (const worker::TablesLost& error) {
    blame(Fault::tables, error);
  } catch (const PeerError& error) {
    blame(Fault::peer, error);
  } catch (const std::exception& error) {
    blame(Fault::own, error);
  } catch (...) {
  }
  return failure;
}

}  // namespace

DeviceWork::DeviceWork(MemberId member, const DeviceSetup& setup, std::shared_ptr<Outbox> outbox,
                       std::shared_ptr<worker::ActivityBoard> activity)
    : member_(member), setup_(setup), outbox_(std::move(outbox)), activity_(std::move(activity)) {}

void DeviceWork::run(const worker_admitted& order) {
  generation_ = 0;
  disconnect();
  if (setup_.gateway) setup_.gateway->keep_to_ports(order.ports);
  if (setup_.opens_job && (!trainer_ || order.job != job_text_ || order.data != data_)) {
    activity_->show(Doing::loading);
    trainer_.reset();
    job::Job job = job::parse(order.job, "the scheduler's job").job;
    if (setup_.localize) setup_.localize(job);
    std::unique_ptr<worker::Trainer> trainer =
        setup_.make_trainer(job, order.last_step, *activity_);
    data_ = trainer->prepare();
    hooks_ = setup_.make_hooks ? setup_.make_hooks(job) : nullptr;
    job_text_ = order.job;
    files_.folder = job.output;
    trainer_ = std::move(trainer);
  }
  outbox_->send(worker_ready{member_, data_, setup_.listen ? setup_.listen() : std::uint16_t{0}});
}

void DeviceWork::run(const freeze& order) {
  generation_ = order.generation;
  disconnect();
  ensure(trainer_ != nullptr, "only a worker that is ready is frozen");
  state_report report{.generation = generation_, .member = member_, .gpu = plan_.gpu};
  trainer_->freeze(report);
  outbox_->send(std::move(report));
}

void DeviceWork::disconnect() {
  is_disconnecting_ = true;
  if (trainer_) trainer_->disconnect();
  is_disconnecting_ = false;
}

void DeviceWork::run(const init_train& order) {
  activity_->show(Doing::loading);
  plan_ = order.plan;
  if (order.origin == Origin::checkpoint && !order.checkpoint.empty()) {
    const auto enter_from = [&](const worker::CheckpointFiles& files) {
      trainer_->enter(order, files, stop_);
    };
    setup_.checkpoint_transfer->fetch(order.checkpoint, enter_from, stop_);
  } else {
    trainer_->enter(order, {}, stop_);
  }
  outbox_->send(task_done{generation_, plan_.rank, Task::init_train});
}

void DeviceWork::run(const create_comm_id& order) {
  outbox_->send(comm_id_created{generation_, plan_.rank, order.group, trainer_->create_comm_id()});
}

void DeviceWork::run(const init_comm& order, const std::shared_ptr<comm::Rendezvous>& store,
                     const std::shared_ptr<worker::ShapeTable>& shapes) {
  const auto tell = [this](const std::string& text) { outbox_->send(notice{generation_, text}); };
  const auto define = [outbox = outbox_, generation = generation_](worker::ShapeUse use,
                                                                   ShapeDefinition definition) {
    switch (use) {
      case worker::ShapeUse::outputs:
        return outbox->send(outputs_shapes{generation, std::move(definition)});
      case worker::ShapeUse::targets:
        return outbox->send(target_shapes{generation, std::move(definition)});
      case worker::ShapeUse::gradients:
        return outbox->send(grads_shapes{generation, std::move(definition)});
    }
  };
  activity_->show(Doing::connecting);
  const auto observe = [outbox = outbox_, generation = generation_,
                        rank = plan_.rank](std::vector<Reading> readings) {
    outbox->send(observed{generation, rank, std::move(readings)});
  };
  trainer_->connect({order.groups, order.hosts, order.address, store, stop_, tell, shapes, define,
                     activity_, observe, setup_.gateway});
  outbox_->send(task_done{generation_, plan_.rank, Task::init_comm});
}

void DeviceWork::run(const weights_sync& order) {
  activity_->show(Doing::copying_state);
  trainer_->sync(order);
  outbox_->send(task_done{generation_, plan_.rank, Task::weights_sync});
}

void DeviceWork::run(const run_steps& order) {
  const auto on_step = [outbox = outbox_, generation = generation_, rank = plan_.rank,
                        hooks = hooks_, gateway = setup_.gateway,
                        told = bytes_told_](StepReport report) {
    // First, or the job could be done before the scheduler hears that a hook has thrown.
    if (hooks) hooks(report);
    if (gateway) {
      const std::int64_t sent = gateway->bytes_sent();
      report.wire_bytes = sent - told->exchange(sent);
    }
    outbox->send_soon(generation, rank, report);
  };
  const auto on_failure = [outbox = outbox_, generation = generation_, member = member_,
                           rank = plan_.rank,
                           activity = activity_](const std::exception_ptr& thrown) {
    outbox->send(failure_of(thrown, generation, member, rank, activity->read()));
  };
  trainer_->run(order, {on_step, on_failure});
}

void DeviceWork::run(const run_evaluation& order) {
  activity_->show(Doing::evaluating);
  worker::Evaluation share = trainer_->evaluate(order);
  outbox_->send(evaluation_done{generation_, plan_.rank, order.step, share.samples,
                                std::move(share.totals), os::unix_time()});
}

void DeviceWork::run(const checkpoint_start& order) {
  using Clock = std::chrono::steady_clock;
  activity_->show(Doing::saving);
  const auto start = Clock::now();
  std::shared_ptr<worker::Snapshot> snapshot = trainer_->snapshot(order);
  const auto report =
      std::make_shared<checkpoint_done>(checkpoint_done{generation_, plan_.rank, order.step});
  const auto stall = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  if (!snapshot) {
    report->stall_seconds = stall();
    return outbox_->send(*report);
  }
  const std::function<void()> fill = std::exchange(snapshot->fill, nullptr);
  setup_.writer->post([snapshot = std::move(snapshot), report,
                       checkpoint_transfer = setup_.checkpoint_transfer, stop = stop_,
                       folder = files_.unpublished_checkpoint(generation_, order.step)] {
    if (stop.stop_requested()) return;
    try {
      report->part = checkpoint_transfer->deliver(
          folder, [&](const auto& place) { return snapshot->write(place); }, stop);
    } catch (const std::exception& error) {
      report->error = headline_of(error);
    }
  });
  if (fill) fill();
  setup_.writer->post([report, outbox = outbox_, stop = stop_, seconds = stall()] {
    report->stall_seconds = seconds;
    if (!stop.stop_requested()) outbox->send(*report);
  });
}

void DeviceWork::report_failure() {
  has_failed_ = true;
  member_failed failure =
      failure_of(std::current_exception(), generation_, member_, plan_.rank, activity_->read());
  // Operations that cannot be ended may yet write to any buffer.
  if (is_disconnecting_) failure.fault = Fault::fatal;
  outbox_->send(std::move(failure));
}

}  // namespace troupe::actors
