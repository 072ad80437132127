#pragma once

#include <atomic>
#include <iostream>
#include <string>
#include <thread>
#include <utility>

#include "runtime/os/queue.hpp"

namespace troupe::report {

/// Writes to the standard streams from a thread of its own, so that a reader who has stopped, such
/// as a pager, holds up neither the metrics nor the model. Its end waits for what is left.
class Printer {
 public:
  ~Printer() { texts_.push({}); }

  void print(std::ostream& stream, std::string text) {
    constexpr int longest_backlog = 10'000;  // the log has what is dropped
    if (&stream == &std::cout && backlog_ >= longest_backlog) return;
    ++backlog_;
    texts_.push({&stream, std::move(text)});
  }

 private:
  void serve() {
    for (;;) {
      for (const auto& [stream, text] : texts_.take_all()) {
        if (!stream) return;
        *stream << text << std::flush;
        --backlog_;
      }
    }
  }

  os::Queue<std::pair<std::ostream*, std::string>> texts_;
  std::atomic<int> backlog_ = 0;
  std::jthread thread_{[this] { serve(); }};
};

}  // namespace troupe::report
