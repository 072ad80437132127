#pragma once

// The JSON that a run stores. docs/output.md describes it.

#include <string>
#include <vector>

#include "messages/events.hpp"

namespace troupe::report {

/// A line of metrics.jsonl, with its newline. `now` stands in where an event has no time.
std::string metrics_line(const events::Event& event, double now);

struct SchedulerInfo {
  std::string address;
  Member member;
};

/// The contents of cluster.json.
std::string members_document(const SchedulerInfo& scheduler, const events::Planned& planned);

}  // namespace troupe::report
