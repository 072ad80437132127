#include "runtime/comm/failure.hpp"

#include <algorithm>

#include "messages/text.hpp"

namespace troupe::comm {
namespace {

class FailedOperation final : public Work::Operation {
 public:
  explicit FailedOperation(const Error& error) : kind_(error.kind()), text_(error.what()) {}

  bool poll() override { throw Error(kind_, text_); }
  void wait() override { throw Error(kind_, text_); }

 private:
  Error::Kind kind_;
  std::string text_;
};

}  // namespace

std::string name_ranks(std::span<const int> ranks) {
  return concat(ranks.size() == 1 ? "rank " : "ranks ", join(ranks));
}

Error aborted_error(int rank, std::string_view reason) {
  return {Error::Kind::aborted, concat("rank ", rank, " aborted the group: ", reason)};
}

Error mismatch_error(int rank, const Call& call, int other_rank, const Call& other_call) {
  return {Error::Kind::mismatch,
          concat("mismatched calls: rank ", rank, " called ", describe(call), " but rank ",
                 other_rank, " called ", describe(other_call))};
}

Error lost_peer_error(int rank, int peer) {
  return {Error::Kind::peer_failed,
          concat("rank ", peer, " died or left while rank ", rank, " was waiting for it")};
}

Error timeout_error(int rank, const Call& call, std::chrono::milliseconds timeout,
                    std::string_view cause) {
  return {Error::Kind::timed_out, concat("rank ", rank, " timed out after ", timeout.count(),
                                         " ms in ", describe(call), ": ", cause)};
}

Work failed_work(const Error& error) {
  return {std::make_shared<FailedOperation>(error), Clock::now()};
}

LastWords::LastWords(const Error& error) : kind_(error.kind()) {
  std::string_view(error.what()).copy(text_.data(), text_.size());
}

Error LastWords::heard() const {
  return {kind_ == Error::Kind::aborted ? Error::Kind::peer_failed : kind_,
          std::string(text_.begin(), std::find(text_.begin(), text_.end(), '\0'))};
}

}  // namespace troupe::comm
