#pragma once

#include <memory>
#include <optional>
#include <stop_token>

#include "actors/outbox.hpp"
#include "runtime/control/step_runner.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/job/run_files.hpp"

namespace troupe::actors {

/// The half of a device actor that runs on its thread, and may block there.
class DeviceWork {
 public:
  DeviceWork(MemberId member, std::unique_ptr<engine::Engine> engine,
             std::shared_ptr<Outbox> outbox, std::stop_token stop);

  /// Carries out an order. The first failure is reported, and later orders are then ignored.
  template <class... Order>
  void perform(const Order&... order) {
    if (failed_ || stop_.stop_requested()) return;
    try {
      run(order...);
    } catch (...) {
      report_failure();
    }
  }

  /// Frees the device, on the thread that opened it.
  void close();

 private:
  void run(const init_train& order);
  void run(const create_comm_id& order);
  void run(const init_comm& order, const std::shared_ptr<comm::Rendezvous>& store,
           const std::shared_ptr<engine::ShapeTable>& shapes);
  void run(const weights_sync& order);
  void run(const run_steps& order);
  void run(const run_evaluation& order);
  void run(const save_model& order);
  void report_failure();

  MemberId member_;
  std::unique_ptr<engine::Engine> engine_;
  std::shared_ptr<Outbox> outbox_;
  std::stop_token stop_;
  bool failed_ = false;

  Generation generation_ = 0;
  WorkerPlan plan_;
  job::RunFiles files_;
  std::optional<control::StepRunner> runner_;
};

}  // namespace troupe::actors
