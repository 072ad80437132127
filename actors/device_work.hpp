#pragma once

#include <memory>
#include <stop_token>
#include <string>

#include "actors/device.hpp"
#include "actors/outbox.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::actors {

/// The half of a device actor that runs on its thread, and may block there.
class DeviceWork {
 public:
  DeviceWork(MemberId member, const DeviceSetup& setup, std::shared_ptr<Outbox> outbox,
             std::shared_ptr<worker::ActivityBoard> activity);

  /// Carries out an order of the generation that `stop` belongs to. A generation's first failure is
  /// reported, and its later orders are then ignored.
  template <class... Order>
  void perform(const std::stop_token& stop, const Order&... order) {
    if (stop.stop_requested() || (stop == stop_ && has_failed_)) return;
    stop_ = stop;
    has_failed_ = false;
    try {
      run(order...);
    } catch (...) {
      report_failure();
    }
  }

  /// Frees the device, on the thread that opened it.
  void close() { trainer_.reset(); }

 private:
  void run(const worker_admitted& order);
  void run(const freeze& order);
  void run(const init_train& order);
  void run(const create_comm_id& order);
  void run(const init_comm& order, const std::shared_ptr<comm::Rendezvous>& store,
           const std::shared_ptr<worker::ShapeTable>& shapes);
  void run(const weights_sync& order);
  void run(const run_steps& order);
  void run(const run_evaluation& order);
  void run(const checkpoint_start& order);
  void disconnect();
  void report_failure();

  MemberId member_;
  DeviceSetup setup_;

  std::shared_ptr<Outbox> outbox_;
  std::shared_ptr<worker::ActivityBoard> activity_;
  std::stop_token stop_;
  bool has_failed_ = false;
  bool is_disconnecting_ = false;

  std::string job_text_;
  std::vector<std::string> data_;
  job::RunFiles files_;
  std::unique_ptr<worker::Trainer> trainer_;
  std::function<void(const StepReport&)> hooks_;  ///< may be null
  Generation generation_ = 0;
  WorkerPlan plan_;
  /// Of those that the gateway has sent, how many the reports of steps have had.
  std::shared_ptr<net::ByteCount> bytes_told_ = std::make_shared<net::ByteCount>();
};

}  // namespace troupe::actors
