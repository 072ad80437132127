#include "runtime/comm/cpu/solo_group.hpp"

#include <mutex>
#include <optional>

#include "runtime/comm/basic_group.hpp"
#include "runtime/comm/cpu/pieces.hpp"
#include "runtime/comm/failure.hpp"

namespace troupe::comm {
namespace {

class SoloGroup final : public BasicGroup {
 public:
  SoloGroup(const GroupOptions& options, std::string transport)
      : BasicGroup(0, 1), transport_(std::move(transport)), on_stop_(options.stop, Aborter{this}) {}

  std::string_view transport() const override { return transport_; }

  void abort(const std::string& reason) override {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = aborted_error(0, reason);
  }

 private:
  Work start(const Request& request) override {
    const std::lock_guard lock(mutex_);
    if (error_) return failed_work(*error_);
    copy_bytes(request.output, request.input, request.call.bytes());
    return {};
  }

  std::string transport_;
  std::mutex mutex_;
  std::optional<Error> error_;
  std::stop_callback<Aborter> on_stop_;
};

}  // namespace

std::unique_ptr<Group> make_solo_group(const GroupOptions& options, std::string transport) {
  return std::make_unique<SoloGroup>(options, std::move(transport));
}

}  // namespace troupe::comm
