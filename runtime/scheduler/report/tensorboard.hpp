#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "messages/events.hpp"
#include "runtime/os/files.hpp"

namespace troupe::report {

/// One scheduler's TensorBoard event file. It only repeats metrics.jsonl, so what cannot be written
/// is dropped, and is no reason to end a run.
class TensorBoard {
 public:
  explicit TensorBoard(const os::Path& folder);

  /// Keeps the event's scalars, if it has any, until the next `write`.
  void add(const events::Event& event);
  void write();

 private:
  using Scalars = std::vector<std::pair<std::string, double>>;

  void on(const events::Decided& decided);
  void on(const events::Stepped& stepped);
  void on(const events::Evaluated& evaluated);
  void on(const events::Observed& observed);
  template <class Event>
  void on(const Event& /*event*/) {}

  void add_scalars(double time, Step step, const Scalars& scalars);
  void add_record(const std::string& message);

  os::Path path_;
  std::optional<os::OutputFile> file_;
  std::string unwritten_;
};

}  // namespace troupe::report
