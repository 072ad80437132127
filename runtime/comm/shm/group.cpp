#include "runtime/comm/shm/group.hpp"

#include "runtime/comm/shm/engine.hpp"

namespace troupe::comm::shm {

ShmGroup::ShmGroup(Segment segment, const GroupOptions& options)
    : BasicGroup(segment.index, static_cast<int>(segment.members.size())),
      name_(segment.members[segment.index]),
      engine_(std::make_shared<Engine>(std::move(segment), options.timeout, options.progress)),
      on_stop_(options.stop, Aborter{this}) {
  if (options.progress == Progress::background) {
    background_ = std::jthread([this] { engine_->serve(); });
  }
}

ShmGroup::~ShmGroup() { engine_->close(); }

void ShmGroup::abort(const std::string& reason) { fail(aborted_error(name_, reason)); }

Work ShmGroup::start(const Request& request) { return engine_->start(request); }

void ShmGroup::fail(const Error& error) { engine_->fail(error); }

}  // namespace troupe::comm::shm
