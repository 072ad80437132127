#pragma once

#include <map>
#include <string>
#include <tuple>

#include "runtime/os/files.hpp"
#include "runtime/worker/watch/readings.hpp"

namespace troupe::report {

/// The workers' spans, in the JSON trace format that Perfetto reads: a process for each rank, with
/// a track for each kind of work of each of its threads.
class TraceFile {
 public:
  static constexpr std::int64_t most_spans = 1'000'000;

  explicit TraceFile(os::Path path) : path_(std::move(path)) {}

  /// Says whether there was room for it.
  bool add(int rank, const watch::Span& span);
  /// Replaces the file, if there are new spans, and says whether it did.
  bool write();

 private:
  void add_line(const std::string& line) { (lines_ += lines_.empty() ? "\n" : ",\n") += line; }
  int track_of(int rank, const watch::Span& span);

  os::Path path_;
  std::string lines_;
  std::map<std::tuple<int, int, int>, int> tracks_;  ///< their ids, by rank, thread and kind
  double origin_ = 0;                                ///< Unix seconds
  std::int64_t spans_ = 0;
  std::int64_t written_ = 0;
};

}  // namespace troupe::report
