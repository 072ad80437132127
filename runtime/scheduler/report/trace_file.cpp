#include "runtime/scheduler/report/trace_file.hpp"

#include <cmath>
#include <utility>

#include "runtime/scheduler/report/records.hpp"

namespace troupe::report {
namespace {

using watch::Work;

constexpr int trace_format = 1;
constexpr std::array track_names = {"steps", "compute", "communication", "waiting", "reading"};

int kind_of(Work work) {
  if (watch::is_compute(work)) return 1;
  return work == Work::communication ? 2
         : work == Work::waiting     ? 3
         : work == Work::reading     ? 4
                                     : 0;
}

/// Perfetto takes process 0 for the kernel's.
int process_of(int rank) { return rank + 1; }

std::string naming(const char* what, int rank, int track, const std::string& name) {
  return concat(R"({"ph":"M","name":")", what, R"(","pid":)", process_of(rank), R"(,"tid":)", track,
                R"(,"args":{"name":)", json_string(name), "}}");
}

}  // namespace

int TraceFile::track_of(int rank, const watch::Span& span) {
  // No track may have a process's id, which would make it that one's main thread.
  constexpr int first_id = 1'000'000;
  if (const auto next = tracks_.lower_bound({rank, 0, 0});
      next == tracks_.end() || std::get<0>(next->first) != rank) {
    add_line(naming("process_name", rank, process_of(rank), concat("worker ", rank)));
  }
  // All of a thread's at once, so that each rank shows the same ones, in the same order.
  for (int kind = 0; kind < std::ssize(track_names); ++kind) {
    const int id = first_id + static_cast<int>(tracks_.size());
    if (!tracks_.try_emplace({rank, span.thread, kind}, id).second) break;
    add_line(naming(
        "thread_name", rank, id,
        concat(track_names.at(kind), span.thread > 0 ? concat(", thread ", span.thread) : "")));
  }
  return tracks_.at({rank, span.thread, kind_of(span.work)});
}

bool TraceFile::add(int rank, const watch::Span& span) {
  constexpr double margin_seconds = 60;  // for the spans that began before the first to arrive
  if (spans_ == most_spans) return false;
  if (spans_++ == 0) origin_ = std::floor(span.start) - margin_seconds;
  // Both ends are rounded alike, so that no span overlaps the next.
  const auto microseconds = [&](double time) { return std::llround((time - origin_) * 1e6); };
  const int track = track_of(rank, span);
  add_line(concat(R"({"ph":"X","name":)", json_string(span.name), R"(,"pid":)", process_of(rank),
                  R"(,"tid":)", track, R"(,"ts":)", microseconds(span.start), R"(,"dur":)",
                  microseconds(span.end) - microseconds(span.start), R"(,"args":{"step":)",
                  span.step, "}}"));
  return true;
}

bool TraceFile::write() {
  if (std::exchange(written_, spans_) == spans_) return false;
  os::replace_file(path_, concat(R"({"otherData":{"format":)", trace_format, R"(,"origin":)",
                                 std::llround(origin_), R"(},"traceEvents":[)", lines_, "\n]}\n"));
  return true;
}

}  // namespace troupe::report
