#include "runtime/report/run_folder.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include <fcntl.h>
#include <sys/file.h>

#include "runtime/job/job_file.hpp"

namespace troupe::report {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> contents_of(const job::RunFiles& files) {
  // The model goes first, so that a run that was half removed does not pass for a finished one.
  return {files.model(), files.metrics(),     files.members(),
          files.logs(),  files.unpublished(), files.job()};
}

bool lies_in(const fs::path& path, const fs::path& place) {
  const fs::path inner = fs::weakly_canonical(path);
  const fs::path outer = fs::weakly_canonical(place);
  return std::ranges::mismatch(inner, outer).in2 == outer.end();
}

}  // namespace

RunFolder::RunFolder(const job::Job& job, IfPresent if_present)
    : files_{job.output}, if_present_(if_present) {
  const auto error = [&](const auto&... cause) {
    return job.error_at("output", concat(printable(job.output.string()), cause...));
  };
  std::error_code problem;
  fs::create_directories(files_.folder, problem);
  if (problem) throw error(" cannot be made: ", problem.message());

  // A run always has a lock file, or if it was copied without one, a table of members.
  if (!fs::exists(files_.lock()) && !fs::exists(files_.members())) {
    for (const fs::path& path : contents_of(files_)) {
      if (!fs::exists(path)) continue;
      throw error(" is not the folder of a run, yet holds ", path.filename().string(),
                  ", which a run would replace; choose another output");
    }
  }
  protect_inputs(job);

  lock_ = os::Descriptor(::open(files_.lock().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock_.number() < 0) throw error(" cannot be written: ", std::strerror(errno));
  if (::flock(lock_.number(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) throw error(" is in use by a job that is still running");
    throw error(" cannot be locked: ", std::strerror(errno));
  }
  if (if_present == IfPresent::keep && fs::exists(files_.job())) compare_with_stored(job);
}

void RunFolder::protect_inputs(const job::Job& job) const {
  std::vector<fs::path> inputs = job.data.train;
  inputs.insert(inputs.end(), job.data.test.begin(), job.data.test.end());
  if (!job.model.init.empty()) inputs.push_back(job.model.init);
  for (const fs::path& input : inputs) {
    for (const fs::path& own : contents_of(files_)) {
      if (!lies_in(input, own)) continue;
      throw job.error_at("output", concat("this run would replace its own input ",
                                          printable(input.string()), "; choose another output"));
    }
  }
}

void RunFolder::compare_with_stored(const job::Job& job) {
  const job::Job stored = job::load(files_.job()).job;
  finished_ = fs::exists(files_.model());

  std::vector<std::string> changes = job::differences(stored, job, job::KeyClass::identity);
  const bool is_other_job = !changes.empty();
  if (!is_other_job && finished_) changes = job::differences(stored, job, job::KeyClass::tunable);
  if (changes.empty()) return;
  throw job.error_at(
      "output",
      concat(printable(job.output.string()), " holds ",
             is_other_job ? "a run of another job" : "a finished run with other settings", ":\n  ",
             join(changes, "\n  "), "\nChoose another output, or pass --overwrite to destroy it."));
}

std::optional<std::string> RunFolder::begin() {
  if (if_present_ == IfPresent::overwrite) {
    for (const fs::path& path : contents_of(files_)) fs::remove_all(path);
  }
  fs::remove_all(files_.unpublished());
  fs::create_directories(files_.unpublished());
  fs::create_directories(files_.logs());
  if (!fs::exists(files_.metrics())) return std::nullopt;

  fs::path kept;
  for (int attempt = 1; kept.empty() || fs::exists(kept); ++attempt) {
    kept = files_.logs() / concat("metrics-of-attempt-", attempt, ".jsonl");
  }
  fs::rename(files_.metrics(), kept);
  return concat("this run was not finished, and starts again from step 1; its metrics so far are in ",
                printable(kept.string()));
}

}  // namespace troupe::report
