#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/events.hpp"
#include "runtime/job/job.hpp"

namespace troupe::report {

/// Where a run stands, as its events have it. Times are seconds on any one clock.
class Gauges {
 public:
  Gauges(const job::Job& job, Step step, Step last_step);

  void add(const events::Event& event, double now);

  /// In Prometheus's text format.
  std::string exposition() const;
  /// What is wrong with the job, if anything is.
  std::optional<std::string> ailment(double now) const;

 private:
  void on(const events::Decided& decided) { step_ = decided.journal.step; }
  void on(const events::Planned& planned);
  void on(const events::OthersChanged& change);
  void on(const events::Stepped& stepped);
  void on(const events::Evaluated& evaluated) { evaluation_ = evaluated.totals; }
  void on(const events::Saved& saved) { saved_step_ = saved.step; }
  void on(const events::MemberLost& /*lost*/) { ++losses_of_members_; }
  void on(const events::Recovered& /*recovered*/) { ++recoveries_; }
  void on(const events::Ended& ended);
  template <class Event>
  void on(const Event& /*event*/) {}

  std::string identity_;  ///< as labels
  double timeout_;
  Step step_;
  Step last_step_;
  Step saved_step_ = 0;
  Generation generation_ = 0;
  Headcounts members_;
  std::optional<events::Stepped> latest_;
  std::vector<Total> evaluation_;
  std::int64_t samples_ = 0;
  std::int64_t wire_bytes_ = 0;
  std::int64_t skipped_steps_ = 0;
  std::int64_t losses_of_members_ = 0;
  std::int64_t recoveries_ = 0;
  std::optional<double> last_headway_;  ///< none until the first step
  bool has_failed_ = false;
};

}  // namespace troupe::report
