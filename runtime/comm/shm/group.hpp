#pragma once

#include <memory>
#include <stop_token>
#include <thread>

#include "runtime/comm/basic_group.hpp"
#include "runtime/comm/error.hpp"
#include "runtime/comm/shm/engine.hpp"
#include "runtime/comm/shm/segment.hpp"

namespace troupe::comm::shm {

class Engine;

/// The members of one segment, ranked by their place in it. Unlike other groups, it takes calls
/// from several threads.
class ShmGroup final : public BasicGroup {
 public:
  /// Of `options` it uses the timeout, the kind of progress and the stop token.
  ShmGroup(Segment segment, const GroupOptions& options)
      : BasicGroup(segment.index, static_cast<int>(segment.members.size())),
        name_(segment.members[segment.index]),
        engine_(std::make_shared<Engine>(std::move(segment), options.timeout, options.progress)),
        on_stop_(options.stop, Aborter{this}) {
    if (options.progress == Progress::background) {
      background_ = std::jthread([this] { engine_->serve(); });
    }
  }

  ~ShmGroup() override { engine_->close(); }

  std::string_view transport() const override { return "shm"; }
  void abort(const std::string& reason) override { fail(aborted_error(name_, reason)); }

  Work start(const Request& request) override { return engine_->start(request); }
  /// As `abort`, with an error from elsewhere.
  void fail(const Error& error) { engine_->fail(error); }

 private:
  int name_;
  std::shared_ptr<Engine> engine_;  // a `Work` may outlive its group
  std::jthread background_;
  std::stop_callback<Aborter> on_stop_;
};

}  // namespace troupe::comm::shm
