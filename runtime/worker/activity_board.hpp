#pragma once

#include <atomic>

#include "messages/state.hpp"

namespace troupe::worker {

/// Where a device's thread shows what it is doing, for any other thread to read. The fields are
/// stored one by one, which costs a step nothing and is exact whenever that thread is held up.
class ActivityBoard {
 public:
  void show(Activity::Kind kind) { kind_.store(kind, relaxed); }
  void show_step(Step step) { step_.store(step, relaxed); }

  /// Shows a wait for another stage while `wait` runs.
  template <class Wait>
  auto during(Activity::Kind kind, int stage, Wait wait) {
    const Restore restore{*this, kind_.load(relaxed)};
    stage_.store(stage, relaxed);
    show(kind);
    return wait();
  }

  Activity read() const { return {kind_.load(relaxed), step_.load(relaxed), stage_.load(relaxed)}; }

 private:
  static constexpr auto relaxed = std::memory_order_relaxed;

  struct Restore {
    ActivityBoard& board;
    Activity::Kind kind;

    ~Restore() { board.show(kind); }
  };

  std::atomic<Activity::Kind> kind_ = Activity::Kind::idle;
  std::atomic<Step> step_ = 0;
  std::atomic<std::int32_t> stage_ = 0;
};

}  // namespace troupe::worker
