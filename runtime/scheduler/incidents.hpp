#pragma once

#include <optional>
#include <string>
#include <utility>

#include "messages/text.hpp"
#include "runtime/scheduler/actions.hpp"

namespace troupe::scheduler {

inline constexpr const char* scheduler_restart = "the scheduler was restarted";

/// The failures since the job last got further than ever before. Counting from there, and not from
/// the last recovery, also catches a fault that lies some steps after a checkpoint.
class Incidents {
 public:
  struct Outage {
    Instant since;
    std::string cause;
    bool went_back = false;  ///< to a checkpoint, in any of its generations
  };

  enum class Kind { loss, exception };

  explicit Incidents(std::int64_t most_restarts) : most_restarts_(most_restarts) {}

  /// Counts one. Returns the reason to give up, if that is one too many.
  std::optional<std::string> count(Kind kind, const std::string& cause, Instant now) {
    begin_outage(cause, now);
    if (count_ == 0) first_cause_ = cause;
    if (kind == Kind::exception && exceptions_++ == 0) first_exception_ = cause;
    const std::int64_t restarts = count_++;
    const bool keeps_throwing = exceptions_ > most_retries;
    if (restarts < most_restarts_ && !keeps_throwing) return std::nullopt;
    if (restarts == 0) return first_cause_;
    return concat(keeps_throwing ? first_exception_ : first_cause_, "; gave up after ",
                  counted(restarts, "restart"), " with no new step");
  }

  void begin_outage(const std::string& cause, Instant now) {
    if (!outage_) outage_ = {now, cause};
  }

  void note_going_back() {
    if (outage_) outage_->went_back = true;
  }

  bool in_outage() const { return outage_.has_value(); }
  std::optional<Outage> end_outage() { return std::exchange(outage_, std::nullopt); }
  void forgive() { count_ = exceptions_ = 0; }

 private:
  /// An exception comes again unless its cause was passing, so there is no use in trying for long.
  static constexpr std::int64_t most_retries = 2;

  std::int64_t most_restarts_;
  std::int64_t count_ = 0;
  std::int64_t exceptions_ = 0;
  std::string first_cause_;
  std::string first_exception_;
  std::optional<Outage> outage_;
};

}  // namespace troupe::scheduler
