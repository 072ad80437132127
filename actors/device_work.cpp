#include "actors/device_work.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/job/job_file.hpp"
#include "runtime/os/host.hpp"

namespace troupe::actors {

using Doing = Activity::Kind;

DeviceWork::DeviceWork(MemberId member, const DeviceSetup& setup, std::shared_ptr<Outbox> outbox,
                       std::shared_ptr<engine::ActivityBoard> activity)
    : member_(member),
      setup_(setup),
      engine_(setup.make_engine()),
      outbox_(std::move(outbox)),
      activity_(std::move(activity)) {}

void DeviceWork::run(const worker_admitted& order) {
  generation_ = 0;
  disconnect();
  if (!runner_ || order.job != job_text_ || order.data != data_) {
    activity_->show(Doing::loading);
    runner_.reset();
    job::Job job = job::parse(order.job, "the scheduler's job").job;
    if (setup_.localize) setup_.localize(job);
    data_ = engine_->prepare(job);
    job_text_ = order.job;
    files_.folder = job.output;
    runner_.emplace(*engine_, job, order.last_step, *activity_, os::unix_time);
  }
  outbox_->send(worker_ready{member_, data_});
}

void DeviceWork::run(const freeze& order) {
  generation_ = order.generation;
  disconnect();
  runner_.value().freeze(generation_);
  const auto& steps = runner_->unrecorded();
  outbox_->send(state_report{
      generation_, member_, runner_->holding(), plan_.gpu, {steps.begin(), steps.end()}});
}

void DeviceWork::disconnect() {
  is_disconnecting_ = true;
  engine_->disconnect();
  is_disconnecting_ = false;
}

void DeviceWork::run(const init_train& order) {
  activity_->show(Doing::loading);
  plan_ = order.plan;
  if (order.origin == Origin::checkpoint && !order.checkpoint.empty()) {
    const auto enter_from = [&](const std::filesystem::path& folder) {
      init_train at_hand = order;
      at_hand.checkpoint = folder;
      runner_->enter(at_hand);
    };
    setup_.courier->fetch(order.checkpoint, enter_from, stop_);
  } else {
    runner_->enter(order);
  }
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
  activity_->show(Doing::connecting);
  engine_->connect(
      {order.groups, order.hosts, order.address, store, stop_, tell, shapes, define, activity_});
  outbox_->send(task_done{generation_, plan_.rank, Task::init_comm});
}

void DeviceWork::run(const weights_sync& order) {
  activity_->show(Doing::copying_state);
  runner_->sync(order);
  outbox_->send(task_done{generation_, plan_.rank, Task::weights_sync});
}

void DeviceWork::run(const run_steps& order) {
  runner_->forget_up_to(order.recorded);
  engine::Batch batch{order.first, order.seed, order.cursor};
  for (; batch.step <= order.last && !stop_.stop_requested(); ++batch.step) {
    outbox_->send_soon(generation_, plan_.rank, runner_->run(batch, order.instructions));
    batch.cursor.offset += order.samples;
  }
}

void DeviceWork::run(const run_evaluation& order) {
  activity_->show(Doing::evaluating);
  engine::Evaluation share = engine_->evaluate(order.instructions);
  outbox_->send(evaluation_done{generation_, plan_.rank, order.step, share.samples,
                                std::move(share.totals), os::unix_time()});
}

void DeviceWork::run(const checkpoint_start& order) {
  using Clock = std::chrono::steady_clock;
  activity_->show(Doing::saving);
  const auto start = Clock::now();
  std::shared_ptr<engine::Snapshot> snapshot =
      engine_->snapshot(order.is_last ? engine::Afterwards::rests : engine::Afterwards::trains_on);
  checkpoint_done report{generation_,
                         plan_.rank,
                         order.step,
                         {},
                         std::chrono::duration<double>(Clock::now() - start).count()};
  if (!snapshot) return outbox_->send(report);

  setup_.writer->post([snapshot = std::move(snapshot), report, courier = setup_.courier,
                       outbox = outbox_, stop = stop_,
                       folder = files_.unpublished_checkpoint(generation_, order.step)]() mutable {
    if (stop.stop_requested()) return;
    try {
      report.part = courier->deliver(
          folder, [&](const auto& place) { return snapshot->write(place); }, stop);
    } catch (const std::exception& error) {
      report.error = headline_of(error);
    }
    snapshot.reset();  // first, so that the next one finds its memory free
    outbox->send(std::move(report));
  });
}

void DeviceWork::report_failure() {
  has_failed_ = true;
  member_failed failure{generation_, member_, Fault::own, "an exception of an unknown type"};
  const auto blame = [&](Fault fault, const std::exception& error) {
    failure.fault = fault;
    failure.cause = headline_of(error);
    // As when memory runs out, where LibTorch's stack trace has no heading.
    failure.cause.resize(std::min(failure.cause.size(), failure.cause.find("\nframe #")));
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
  // Operations that cannot be ended may yet write to any buffer.
  if (is_disconnecting_) failure.fault = Fault::fatal;
  outbox_->send(std::move(failure));
}

void DeviceWork::close() {
  runner_.reset();
  engine_.reset();
}

}  // namespace troupe::actors
