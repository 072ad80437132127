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

  DeviceState(Interface::pointer self, MemberId member, const DeviceSetup& setup,
              const std::shared_ptr<worker::ActivityBoard>& activity)
      : self_(self),
        thread_(*setup.thread),
        activity_(activity),
        outbox_(std::make_shared<Outbox>(waker(self->address()))),
        work_(std::make_shared<DeviceWork>(member, setup, outbox_, activity)) {}
  DeviceState(const DeviceState&) = delete;
  DeviceState& operator=(const DeviceState&) = delete;
  ~DeviceState() { close(); }

  Interface::behavior_type behavior() {
    return {
        [this](const outputs_shapes& shapes) { define(shapes); },
        [this](const target_shapes& shapes) { define(shapes); },
        [this](const grads_shapes& shapes) { define(shapes); },
        [this](const worker_admitted& order, const caf::strong_actor_ptr& scheduler) {
          scheduler_ = caf::actor_cast<scheduler_actor>(scheduler);
          open_generation(0);
          queue(order);
        },
        [this](const freeze& order) {
          open_generation(order.generation);
          queue(order);
        },
        [this](const init_train& order) {
          if (order.generation != generation_) return;
          store_ = std::make_shared<StoreClient>(outbox_, generation_, order.plan.rank);
          shapes_ = std::make_shared<worker::ShapeTable>();
          queue(order);
        },
        [this](const stop_train& /*order*/) { close(); },
        [this](const create_comm_id& order) { post(order); },
        [this](const init_comm& order) { post(order, store_, shapes_); },
        [this](const store_value& answer) {
          if (answer.generation == generation_) store_->receive(answer);
        },
        [this](const weights_sync& order) { post(order); },
        [this](const run_steps& order) { post_for_stage(order); },
        [this](const run_evaluation& order) { post_for_stage(order); },
        [this](const checkpoint_start& order) { post_for_stage(order); },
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

  /// Interrupts what the thread does for the last one, and voids what it has yet to do.
  void open_generation(Generation generation) {
    generation_ = generation;
    if (!is_closing_) std::exchange(stop_, {}).request_stop();
  }

  template <class Order>
  void post_for_stage(const Order& order) {
    if (order.generation != generation_) return;
    stage_ = caf::actor_cast<shape_listener>(self_->current_sender());
    queue(order);
  }

  template <class Order, class... Extra>
  void post(const Order& order, const Extra&... extra) {
    if (order.generation == generation_) queue(order, extra...);
  }

  template <class... Order>
  void queue(const Order&... order) {
    ++*queued_;
    thread_.post([work = work_, queued = queued_, outbox = outbox_, activity = activity_,
                  stop = stop_.get_token(), order...] {
      work->perform(stop, order...);
      if (--*queued > 0) return;
      // With nothing more to do, it is the scheduler that must not be kept waiting.
      activity->show(Activity::Kind::idle);
      outbox->flush();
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
    if (std::exchange(is_closing_, true)) return;
    stop_.request_stop();
    thread_.post([work = work_, address = self_->address()] {
      work->close();
      caf::anon_send_exit(address, caf::exit_reason::user_shutdown);
    });
  }

  Interface::pointer self_;
  scheduler_actor scheduler_;
  worker::DeviceThread& thread_;
  std::shared_ptr<worker::ActivityBoard> activity_;
  std::stop_source stop_;  ///< this generation's
  bool is_closing_ = false;
  std::shared_ptr<Outbox> outbox_;
  std::shared_ptr<DeviceWork> work_;
  std::shared_ptr<std::atomic<int>> queued_ = std::make_shared<std::atomic<int>>(0);
  Generation generation_ = 0;
  std::shared_ptr<StoreClient> store_;
  std::shared_ptr<worker::ShapeTable> shapes_;
  shape_listener stage_;
};

}  // namespace

device_actor spawn_device(caf::actor_system& system, MemberId member, const DeviceSetup& setup,
                          const std::shared_ptr<worker::ActivityBoard>& activity) {
  return spawn_actor<DeviceState>(system, member, setup, activity);
}

}  // namespace troupe::actors
