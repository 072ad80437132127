#include "runtime/report/run_folder.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <sys/file.h>

#include "runtime/job/job_file.hpp"

namespace troupe::report {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> contents_of(const job::RunFiles& files) {
  // The model goes first, so that a run that was half removed does not pass for a finished one.
  return {files.model(),       files.metrics(), files.members(), files.logs(),
          files.unpublished(), files.inputs(),  files.job()};
}

/// Companions have common names, such as config.json. Only those that this lists are a run's own.
fs::path companion_list(const job::RunFiles& files) { return files.folder / ".companions"; }

std::vector<fs::path> companions_in(const job::RunFiles& files) {
  std::vector<fs::path> paths;
  std::ifstream list(companion_list(files));
  for (std::string name; std::getline(list, name);) {
    const fs::path path = files.folder / fs::path(name).filename();
    if (fs::is_regular_file(path)) paths.push_back(path);
  }
  return paths;
}

bool lies_in(const fs::path& path, const fs::path& place) {
  const fs::path inner = fs::weakly_canonical(path);
  const fs::path outer = fs::weakly_canonical(place);
  return std::ranges::mismatch(inner, outer).in2 == outer.end();
}

}  // namespace

RunFolder::RunFolder(const job::Job& job, IfPresent if_present,
                     std::map<std::string, std::string> companions)
    : files_{job.output},
      if_present_(if_present),
      companions_(std::move(companions)),
      inputs_(Inputs::of(job)) {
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
  const std::vector<fs::path> own_companions = companions_in(files_);
  for (const auto& companion : companions_) {
    const fs::path path = files_.folder / companion.first;
    if (!fs::exists(fs::symlink_status(path)) || std::ranges::count(own_companions, path)) continue;
    throw error(" holds a ", companion.first,
                " that no run wrote, and this run would replace it; choose another output");
  }

  lock_ = os::Descriptor(::open(files_.lock().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (lock_.number() < 0) throw error(" cannot be written: ", std::strerror(errno));
  if (::flock(lock_.number(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) throw error(" is in use by a job that is still running");
    throw error(" cannot be locked: ", std::strerror(errno));
  }
  if (if_present == IfPresent::keep) compare_with_stored(job);
}

void RunFolder::protect_inputs(const job::Job& job) const {
  std::vector<fs::path> inputs = job.data.train;
  inputs.insert(inputs.end(), job.data.test.begin(), job.data.test.end());
  if (!job.model.init.empty()) inputs.push_back(job.model.init);
  if (!job.model.path.empty()) inputs.push_back(job.model.path / files_.model().filename());
  std::vector<fs::path> replaced = contents_of(files_);
  for (const fs::path& companion : companions_in(files_)) {
    replaced.push_back(companion);
    for (const fs::path& folder : {job.model.path, job.data.tokenizer_path}) {
      if (!folder.empty()) inputs.push_back(folder / companion.filename());
    }
  }
  for (const fs::path& input : inputs) {
    for (const fs::path& own : replaced) {
      if (!lies_in(input, own)) continue;
      throw job.error_at("output", concat("this run would replace its own input ",
                                          printable(input.string()), "; choose another output"));
    }
  }
}

void RunFolder::compare_with_stored(const job::Job& job) {
  finished_ = fs::exists(files_.model());
  if (!fs::exists(files_.inputs())) {
    if (!finished_) return;
    throw job.error_at("output", concat(printable(job.output.string()),
                                        " holds a model of an unknown job. Choose another output, "
                                        "or pass --overwrite to destroy it."));
  }

  const Inputs stored = Inputs::read(files_.inputs());
  std::vector<std::string> changes = stored.identity_differences(inputs_);
  const bool is_other_job = !changes.empty();
  if (!is_other_job && finished_)
    changes = job::differences(stored.job, job, job::KeyClass::tunable);
  if (changes.empty()) return;
  throw job.error_at(
      "output",
      concat(printable(job.output.string()), " holds ",
             is_other_job ? "a run of another job" : "a finished run with other settings", ":\n  ",
             join(changes, "\n  "), "\nChoose another output, or pass --overwrite to destroy it."));
}

void RunFolder::replace_companions() const {
  for (const fs::path& path : companions_in(files_)) fs::remove(path);
  fs::remove(companion_list(files_));
  if (companions_.empty()) return;
  // The list goes first, so that no crash leaves a companion that looks like a user's file.
  std::string list;
  for (const auto& companion : companions_) list += companion.first + '\n';
  os::replace_file(companion_list(files_), list);
  for (const auto& [name, contents] : companions_) os::replace_file(files_.folder / name, contents);
}

std::optional<std::string> RunFolder::begin() {
  if (if_present_ == IfPresent::overwrite) {
    for (const fs::path& path : contents_of(files_)) fs::remove_all(path);
  }
  replace_companions();
  os::replace_file(files_.inputs(), inputs_.to_json());
  fs::remove_all(files_.unpublished());
  fs::create_directories(files_.unpublished());
  fs::create_directories(files_.logs());
  if (!fs::exists(files_.metrics())) return std::nullopt;

  fs::path kept;
  for (int attempt = 1; kept.empty() || fs::exists(kept); ++attempt) {
    kept = files_.logs() / concat("metrics-of-attempt-", attempt, ".jsonl");
  }
  fs::rename(files_.metrics(), kept);
  return concat(
      "this run was not finished, and starts again from step 1; its metrics so far are in ",
      printable(kept.string()));
}

}  // namespace troupe::report
