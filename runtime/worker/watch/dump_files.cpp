#include "runtime/worker/watch/dump_files.hpp"

#include <array>
#include <cerrno>
#include <cstdlib>
#include <iomanip>
#include <system_error>
#include <thread>

#include <fcntl.h>
#include <poll.h>

#include "messages/text.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/plan/shares.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::watch {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds poll_period{10};

std::string padded(std::int64_t number, int digits) {
  return concat(std::setfill('0'), std::setw(digits), number);
}

bool can_run(const os::Path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

/// The file that follows `first` after so many starts.
os::Path sequel_of(const os::Path& first, int number) {
  return number == 0 ? first : os::Path(first) += concat('.', number);
}

int count_with_sequels(const os::Path& first) {
  int count = 0;
  while (fs::exists(sequel_of(first, count))) ++count;
  return count;
}

/// Another try would meet the same disk.
template <class Write>
void or_end_job(Write write) {
  try {
    write();
  } catch (const std::system_error& error) {
    throw worker::JobError(std::string("dump: ") + error.what());
  }
}

}  // namespace

os::Path find_converter(const job::Job& job) {
  const std::string& name = job.dump.converter.front();
  const bool is_path = name.find('/') != std::string::npos;
  if (is_path && can_run(name)) return name;
  const char* search_path = std::getenv("PATH");
  std::istringstream folders(search_path ? search_path : "/usr/bin:/bin");
  for (std::string folder; !is_path && std::getline(folders, folder, ':');) {
    if (can_run(os::Path(folder) / name)) return os::Path(folder) / name;
  }
  throw job.error_at("dump.converter",
                     concat(quote(name), " is not a program", is_path ? "" : " on the PATH",
                            "; no shell is used, so give a list, as in [\"gzip\", \"-1\"]"));
}

DumpFiles::DumpFiles(const job::Job& job, int rank, int ranks, os::OutputFile::Mode mode,
                     std::stop_token stop)
    : job_(job), stop_(std::move(stop)) {
  const job::Dump& dump = job.dump;
  const os::Path folder = dump.path.empty() ? job::RunFiles{job.output}.dumps() : dump.path;
  const plan::Span own = plan::share_of(std::max<std::int64_t>(dump.files, ranks), ranks, rank);
  or_end_job([&] {
    fs::create_directories(folder);
    for (std::int64_t number = own.begin; number < own.end; ++number) {
      // With no rank in their names, only a job-wide number keeps the ranks' files apart.
      const std::string name = dump.name.empty()
                                   ? concat(padded(rank, 3), '-', padded(number - own.begin, 5))
                                   : concat(dump.name, '-', padded(number, 5));
      const os::Path first = folder / ("part-" + name);
      const int earlier = count_with_sequels(first);
      const bool replaces = mode == os::OutputFile::Mode::truncate;
      for (int sequel = earlier - 1; replaces && sequel > 0; --sequel) {
        fs::remove(sequel_of(first, sequel));
      }
      // A converter dies with its worker, and nothing after its torn output could be read.
      parts_.emplace_back().path =
          sequel_of(first, replaces || dump.converter.empty() ? 0 : earlier);
      open(parts_.back(), mode);
    }
  });
}

DumpFiles::~DumpFiles() {
  is_leaving_ = true;
  try {
    close();
  } catch (const worker::JobError&) {  // the generation is over, and nobody is left to tell
  }
}

void DumpFiles::open(Part& part, os::OutputFile::Mode mode) const {
  part.file.emplace(part.path, mode);
  const std::vector<std::string>& words = job_.dump.converter;
  if (words.empty()) return;
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) os::throw_system_error("cannot start dump.converter");
  const os::Descriptor input(ends[0]);
  part.to_converter = os::Descriptor(ends[1]);
  ::fcntl(ends[1], F_SETFL, O_NONBLOCK);
  part.converter.emplace(os::ChildOptions{.program = find_converter(job_),
                                          .arguments = {words.begin() + 1, words.end()},
                                          .output = part.file->descriptor(),
                                          .closes_the_rest = true,
                                          .filters = input.number()});
}

void DumpFiles::write(std::string_view lines) {
  if (lines.empty()) return;
  Part& part = parts_[turn_++ % parts_.size()];
  const std::scoped_lock lock(part.mutex);
  or_end_job([&] { part.converter ? feed(part, lines) : part.file->append_whole(lines); });
}

void DumpFiles::feed(Part& part, std::string_view lines) const {
  for (Clock::time_point since = Clock::now(); !lines.empty();) {
    const ssize_t count = ::write(part.to_converter.number(), lines.data(), lines.size());
    if (count > 0) {
      lines.remove_prefix(count);
      since = Clock::now();
    } else if (errno != EAGAIN && errno != EINTR) {
      await_end(part);
      blame_converter(part, "ended before its input did");
    } else if (is_patient(since)) {
      pollfd room{part.to_converter.number(), POLLOUT};
      ::poll(&room, 1, poll_period.count());
    } else {
      blame_converter(part, "has stopped reading");
    }
  }
}

void DumpFiles::close() {
  for (Part& part : parts_) {
    const std::scoped_lock lock(part.mutex);
    part.to_converter = {};
  }
  for (Part& part : parts_) {
    const std::scoped_lock lock(part.mutex);
    if (part.converter) await_end(part);
  }
}

void DumpFiles::await_end(Part& part) const {
  for (const Clock::time_point since = Clock::now(); !part.converter->has_ended();) {
    if (!is_patient(since)) blame_converter(part, "does not end");
    std::this_thread::sleep_for(poll_period);
  }
  if (part.converter->exit_status() != 0) blame_converter(part, part.converter->fate());
}

bool DumpFiles::is_patient(Clock::time_point since) const {
  constexpr double seconds_in_a_hurry = 1;
  const bool is_in_a_hurry = is_leaving_ || stop_.stop_requested();
  return std::chrono::duration<double>(Clock::now() - since).count() <
         (is_in_a_hurry ? seconds_in_a_hurry : job_.cluster.timeout);
}

void DumpFiles::blame_converter(const Part& part, const std::string& fate) const {
  throw worker::JobError(concat("dump.converter: ", quote(job_.dump.converter.front()), " for ",
                                printable(part.path.string()), ' ', fate,
                                "; what it said is in the worker's log"));
}

}  // namespace troupe::watch
