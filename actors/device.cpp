#include "actors/device.hpp"

#include <atomic>

#include "actors/device_work.hpp"
#include "actors/shell.hpp"
#include "actors/store_client.hpp"

namespace troupe::actors {
namespace {

/// Short enough that a step shows in metrics.jsonl within 100 ms.
constexpr std::chrono::milliseconds report_delay{40};

class DeviceState {
 public:
  using Interface = device_actor;

  DeviceState(Interface::pointer self, scheduler_actor scheduler, MemberId member,
              const DeviceSetup& setup)
      : self_(self),
        scheduler_(std::move(scheduler)),
        thread_(*setup.thread),
        outbox_(std::make_shared<Outbox>(waker(self->address()))),
        work_(std::make_shared<DeviceWork>(member, setup.make_engine(), outbox_,
                                           stop_.get_token())) {}
  DeviceState(const DeviceState&) = delete;
  DeviceState& operator=(const DeviceState&) = delete;
  ~DeviceState() { close(); }

  Interface::behavior_type behavior() {
    return {
        [this](const outputs_shapes& shapes) { define(shapes); },
        [this](const target_shapes& shapes) { define(shapes); },
        [this](const grads_shapes& shapes) { define(shapes); },
        [this](const init_train& order) {
          generation_ = order.generation;
          store_ = std::make_shared<StoreClient>(outbox_, generation_, order.plan.rank);
          shapes_ = std::make_shared<engine::ShapeTable>();
          post(order);
        },
        [this](const stop_train& /*order*/) { close(); },
        [this](const create_comm_id& order) { post(order); },
        [this](const init_comm& order) { post(order, store_, shapes_); },
        [this](const store_value& answer) {
          if (answer.generation == generation_) store_->receive(answer);
        },
        [this](const weights_sync& order) { post(order); },
        [this](const save_model& order) { post(order); },
        [this](const run_steps& order) {
          stage_ = caf::actor_cast<shape_listener>(self_->current_sender());
          post(order);
        },
        [this](const run_evaluation& order) { post(order); },
        [this](caf::flush_atom) { send_reports(); },
        [this](tick) { self_->delayed_send(self_, report_delay, caf::flush_atom::value); },
    };
  }

 private:
  static std::function<void(Outbox::When)> waker(const caf::actor_addr& address) {
    return [address](Outbox::When when) {
      const auto self = caf::actor_cast<device_actor>(address);  // null once it has quit
      if (when == Outbox::When::now) {
        caf::anon_send(self, caf::flush_atom::value);
      } else {
        caf::anon_send(self, tick::value);
      }
    };
  }

  template <class Order, class... Extra>
  void post(const Order& order, const Extra&... extra) {
    if (order.generation != generation_) return;
    ++*queued_;
    thread_.post([work = work_, queued = queued_, outbox = outbox_, order, extra...] {
      work->perform(order, extra...);
      // With nothing more to do, it is the scheduler that must not be kept waiting.
      if (--*queued == 0) outbox->flush();
    });
  }

  template <class Shapes>
  void define(const Shapes& shapes) {
    if (shapes.generation == generation_) shapes_->define(shapes.definition);
  }

  void send_reports() {
    const auto send = [this](auto& message) {
      if constexpr (requires { message.definition; }) {
        self_->send(stage_, std::move(message));
      } else {
        self_->send(scheduler_, std::move(message));
      }
    };
    for (Outbox::Message& message : outbox_->take()) std::visit(send, message);
  }

  void close() {
    if (!stop_.request_stop()) return;
    thread_.post([work = work_, address = self_->address()] {
      work->close();
      caf::anon_send_exit(address, caf::exit_reason::user_shutdown);
    });
  }

  Interface::pointer self_;
  scheduler_actor scheduler_;
  DeviceThread& thread_;
  std::stop_source stop_;
  std::shared_ptr<Outbox> outbox_;
  std::shared_ptr<DeviceWork> work_;
  std::shared_ptr<std::atomic<int>> queued_ = std::make_shared<std::atomic<int>>(0);
  Generation generation_ = 0;
  std::shared_ptr<StoreClient> store_;
  std::shared_ptr<engine::ShapeTable> shapes_;
  shape_listener stage_;
};

}  // namespace

device_actor spawn_device(caf::actor_system& system, const scheduler_actor& scheduler,
                          MemberId member, const DeviceSetup& setup) {
  return spawn_actor<DeviceState>(system, scheduler, member, setup);
}

}  // namespace troupe::actors
