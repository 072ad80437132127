#pragma once

// The JSON that a run stores. docs/output.md describes it.

#include <filesystem>
#include <optional>
#include <string>

#include "messages/events.hpp"

namespace troupe::report {

inline constexpr int metrics_format = 1;

/// The event that ends a history: "done", "stopped" or "failed".
std::string name_of(ExitStatus status);

/// In quotes, with whatever is not UTF-8 replaced.
std::string json_string(const std::string& text);
/// With whatever is not UTF-8 replaced.
std::string as_utf8(const std::string& text);

/// An event's lines of metrics.jsonl, with their newlines. `now` stands in where an event has no
/// time.
std::string metrics_line(const events::Event& event, double now);

struct SchedulerInfo {
  std::string address;
  Member member;
  std::string key_file;  ///< unless it is the run's own
};

/// The contents of cluster.json.
std::string members_document(const SchedulerInfo& scheduler, const events::Planned& planned);

struct StoredMembers {
  Generation generation = 0;
  std::string address;  ///< the scheduler's
  std::string key_file;
  std::string host;  ///< the scheduler's, as is the pid
  int pid = 0;
};

/// None if there is no such file, or it is damaged.
std::optional<StoredMembers> read_members(const std::filesystem::path& file);

}  // namespace troupe::report
