#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string_view>

#include "runtime/job/job.hpp"
#include "runtime/os/child.hpp"

namespace troupe::watch {

/// The program of `dump.converter`. Throws `InputError` if this host has none of that name.
os::Path find_converter(const job::Job& job);

/// One rank's dump files, for one generation. Any thread may write. Errors are `worker::JobError`s.
class DumpFiles {
 public:
  /// The converters cannot outlive the calling thread.
  DumpFiles(const job::Job& job, int rank, int ranks, os::OutputFile::Mode mode,
            std::stop_token stop);
  DumpFiles(const DumpFiles&) = delete;
  DumpFiles& operator=(const DumpFiles&) = delete;
  ~DumpFiles();

  /// Adds whole lines to the file whose turn it is.
  void write(std::string_view lines);
  /// Waits for the converters to end. No write may follow.
  void close();

 private:
  struct Part {
    os::Path path;
    std::mutex mutex;
    std::optional<os::OutputFile> file;
    os::Descriptor to_converter;
    std::optional<os::Child> converter;
  };

  void open(Part& part, os::OutputFile::Mode mode) const;
  void feed(Part& part, std::string_view lines) const;
  void await_end(Part& part) const;
  /// Whether a converter that has done nothing since then is still waited for.
  bool is_patient(std::chrono::steady_clock::time_point since) const;
  [[noreturn]] void blame_converter(const Part& part, const std::string& fate) const;

  const job::Job& job_;
  std::stop_token stop_;
  bool is_leaving_ = false;
  std::deque<Part> parts_;
  std::atomic<std::size_t> turn_ = 0;
};

}  // namespace troupe::watch
