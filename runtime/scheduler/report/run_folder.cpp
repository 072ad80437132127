#include "runtime/scheduler/report/run_folder.hpp"

#include <algorithm>
#include <utility>

#include "runtime/checkpoint/store.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/job/learning_rate.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/scheduler/scoreboard.hpp"

namespace troupe::report {
namespace {

namespace fs = std::filesystem;

constexpr const char* way_out = "Choose another output, or pass --overwrite to destroy it.";

std::vector<fs::path> contents_of(const job::RunFiles& files) {
  // The model goes first, so that a run that was half removed does not pass for a finished one, and
  // what says which job it was goes last.
  return {files.model(),       files.tables(),      files.predictions(), files.predictions_so_far(),
          files.tensorboard(), files.trace(),       files.dumps(),       files.journal(),
          files.checkpoints(), files.metrics(),     files.members(),     files.key(),
          files.logs(),        files.unpublished(), files.inputs(),      files.job()};
}

bool lies_in(const fs::path& path, const fs::path& place) {
  const fs::path inner = fs::weakly_canonical(path);
  const fs::path outer = fs::weakly_canonical(place);
  return std::ranges::mismatch(inner, outer).in2 == outer.end();
}

template <class... Cause>
InputError refusal(const job::Job& job, const Cause&... cause) {
  return job.error_at("output", concat(printable(job.output.string()), cause...));
}

/// Throws if it is of a later release, before anything in the run is changed.
void check_format_of(const fs::path& saved) {
  try {
    checkpoint::read_manifest(saved);
  } catch (const checkpoint::Damage&) {
    // The run names it and sets it aside, if it comes to need it.
  }
}

/// The run would go on with other values in the place of missing ones, or with other targets.
void check_same_profile(const job::Job& job, const Companions& companions) {
  const fs::path file = job.output / job::profile_file;
  if (!fs::exists(file)) return;
  const auto now = companions.find(job::profile_file);
  if (now != companions.end() && now->second == os::read_all(os::open_input(file))) return;
  throw refusal(job, " holds a run that began with another ", job::profile_file,
                "; give the checkpoint.from that it began with, even if that is gone. ", way_out);
}

/// They are not removed, as a name does not tell which job wrote a file.
bool holds_earlier_dump(const job::Dump& dump) {
  if (dump.fields.empty() && dump.parameters.empty()) return false;
  const std::string prefix = dump.name.empty() ? "part-" : concat("part-", dump.name, '-');
  std::error_code ignored;
  return std::ranges::any_of(fs::directory_iterator(dump.path, ignored), [&](const auto& entry) {
    return entry.path().filename().string().starts_with(prefix);
  });
}

}  // namespace

os::Path find_starting_point(const job::Job& job, const job::Facts& facts,
                             std::vector<std::string>& notices) {
  try {
    os::Path found = checkpoint::find_checkpoint(job.checkpoint.from, notices);
    const auto misfit = [&](const auto&... cause) {
      return InputError(concat(printable(found.string()), " is of another model: ", cause...,
                               "; to take only some weights, export it and use model.init"));
    };
    const checkpoint::StoredModel stored(found);
    for (const auto& [name, shape] : facts.shapes) {
      const auto tensor = stored.tensors().find(name);
      if (tensor == stored.tensors().end()) throw misfit("it has no ", quote(name));
      if (tensor->second.shape == shape) continue;
      throw misfit(quote(name), " has shape [", join(tensor->second.shape), "], not [", join(shape),
                   ']');
    }
    for (const auto& entry : stored.tensors()) {
      if (!facts.shapes.contains(entry.first)) throw misfit("it also has ", quote(entry.first));
    }
    return found;
  } catch (const InputError& error) {
    throw job.error_at("checkpoint.from", error.what());
  }
}

RunFolder::RunFolder(const job::Job& job, const job::Facts& facts, Step last_step,
                     IfPresent if_present, Companions companions)
    : files_{job.output},
      last_step_(last_step),
      samples_(facts.train_samples),
      if_present_(if_present),
      companions_(std::move(companions)),
      inputs_{job, facts.files, facts.script} {
  std::error_code problem;
  fs::create_directories(files_.folder, problem);
  if (problem) throw refusal(job, " cannot be made: ", problem.message());
  protect_other_files(job);
  protect_inputs(job);
  lock(job);
  if (if_present == IfPresent::keep) compare_with_stored(job);
  if (!finished_ && saved_steps_.empty() && holds_earlier_dump(job.dump)) {
    notices_.push_back(
        concat("dump.path: ", printable(job.dump.path.string()),
               " holds part files already; those that this run does not replace stay"));
  }

  if (finished_ || (job.checkpoint.from.empty() && !facts.script)) return;
  if (saved_steps_.empty()) {
    starting_point_ =
        facts.script ? os::Path(facts.script->start) : find_starting_point(job, facts, notices_);
    past_.journal.members.clear();
  } else if (saved_steps_.front() > 0 && !job.checkpoint.from.empty()) {
    notices_.emplace_back("checkpoint.from is ignored: this run began without it");
  }
}

void RunFolder::protect_other_files(const job::Job& job) const {
  // A run always has a lock file, or if it was copied without one, a table of members.
  if (!fs::exists(files_.lock()) && !fs::exists(files_.members())) {
    for (const fs::path& path : contents_of(files_)) {
      if (!fs::exists(path)) continue;
      throw refusal(job, " is not the folder of a run, yet holds ", path.filename().string(),
                    ", which a run would replace; choose another output");
    }
  }
  const std::vector<fs::path> own_companions = companions_in(files_);
  for (const auto& companion : companions_) {
    const fs::path path = files_.folder / companion.first;
    if (!fs::exists(fs::symlink_status(path)) || std::ranges::count(own_companions, path)) continue;
    throw refusal(job, " holds a ", companion.first,
                  " that no run wrote, and this run would replace it; choose another output");
  }
}

void RunFolder::protect_inputs(const job::Job& job) const {
  std::vector<fs::path> inputs = job.data.train;
  inputs.insert(inputs.end(), job.data.test.begin(), job.data.test.end());
  if (!job.model.init.empty()) inputs.push_back(job.model.init);
  if (!job.model.path.empty()) inputs.push_back(job.model.path / files_.model().filename());
  if (const fs::path& from = job.checkpoint.from; !from.empty()) {
    inputs.push_back(job::RunFiles{from}.checkpoints());
  }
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

void RunFolder::lock(const job::Job& job) {
  try {
    lock_.emplace(files_);
  } catch (const InputError& cause) {
    throw refusal(job, cause.what());
  }
  if (lock_->is_enforced()) return;
  notices_.push_back(
      concat("the file system of ", printable(job.output.string()),
             " refuses locks, so a job on another host could take this folder over"));
}

void RunFolder::check() {
  lock_->check();
  if (!fs::exists(files_.inputs())) {
    throw std::runtime_error(concat(printable(files_.inputs().string()),
                                    " was removed, and no run resumes without it, "
                                    "so the job ends and writes no more"));
  }
  for (const fs::path& folder : {files_.unpublished(), files_.logs()}) {
    if (!fs::exists(folder)) fs::create_directory(folder);
  }
}

void RunFolder::compare_with_stored(const job::Job& job) {
  const checkpoint::Store store(files_.checkpoints());
  saved_steps_ = store.steps();
  if (!saved_steps_.empty()) check_format_of(store.path_of(saved_steps_.back()));
  if (!fs::exists(files_.inputs())) {
    if (!fs::exists(files_.model()) && saved_steps_.empty()) return;
    throw refusal(job, " holds a run of an unknown job. ", way_out);
  }
  const Inputs stored = Inputs::read(files_.inputs());
  if (const auto changes = stored.identity_differences(inputs_); !changes.empty()) {
    throw refusal(job, " holds a run of another job:\n  ", join(changes, "\n  "), '\n', way_out,
                  inputs_.script ? " That is an option of troupe run. With checkpoint.from, a new "
                                   "run starts from this one's weights."
                                 : "");
  }

  if (stored.script && inputs_.script && stored.script->checksum != inputs_.script->checksum)
    notices_.push_back(
        printable(inputs_.script->name) +
        " has changed since the run last started; the steps so far were taken with the old code");
  history_ = read_history(files_.metrics());
  past_ = {read_journal(files_.journal()), history_.step, history_.evaluations, store.best_step()};
  const auto changes = job::differences(stored.job, job, job::KeyClass::tunable);
  if (job.checkpoint.from != stored.job.checkpoint.from) check_same_start(job);
  check_extent(job);
  const bool may_inherit =
      job.train.infer || !job.checkpoint.from.empty() || !stored.job.checkpoint.from.empty();
  if (may_inherit && !finished_ && !saved_steps_.empty()) check_same_profile(job, companions_);
  if (changes.empty()) return;
  notices_.push_back(concat(
      finished_ ? "no step is left for these changes to affect: " : "going on with changes: ",
      join(changes, "; ")));
  if (!finished_ && !saved_steps_.empty()) note_change_of_rate(job, stored.job);
}

// A schedule that decays over the whole run is stretched when the run is.
void RunFolder::note_change_of_rate(const job::Job& job, const job::Job& stored) {
  const Step step = saved_steps_.back();
  if (step == 0 || history_.last_step < step) return;
  const auto rate_with = [&](const job::Optimizer& optimizer, Step last_step) {
    return job::learning_rate(optimizer, optimizer.options.lr, step, last_step);
  };
  if (rate_with(job.optimizer, history_.last_step) == rate_with(job.optimizer, last_step_)) return;
  notices_.push_back(concat("optimizer.schedule now spans ", counted(last_step_, "step"),
                            ", so the learning rate jumps from ",
                            rate_with(stored.optimizer, history_.last_step), " to ",
                            rate_with(job.optimizer, last_step_), " at step ", step,
                            "; lower optimizer.lr if that is not meant"));
}

void RunFolder::check_extent(const job::Job& job) {
  const bool has_model = fs::exists(files_.model());
  const bool is_done = has_model && history_.end && history_.end->status == ExitStatus::done;
  const Step reached = is_done                ? history_.end->step
                       : saved_steps_.empty() ? 0
                                              : saved_steps_.back();
  if (reached > last_step_) {
    throw refusal(job, " holds a run that has reached step ", reached,
                  ", and this job ends at step ", last_step_, ". ", way_out);
  }
  finished_ =
      is_done && (reached == last_step_ ||
                  scheduler::Scoreboard(job, history_.evaluations).reason_to_stop_at(reached));
  const bool was_under_way = !is_done && history_.step > 0;
  if (finished_ || !has_model || was_under_way || !saved_steps_.empty()) return;
  throw refusal(job, " holds a model, but no checkpoint to go on from. ", way_out);
}

// The other run may have been moved or removed since, but it must not be another.
void RunFolder::check_same_start(const job::Job& job) const {
  if (job.checkpoint.from.empty() || saved_steps_.empty() || !fs::exists(job.checkpoint.from))
    return;
  const auto checksums_in = [](const fs::path& folder) {
    std::vector<std::uint32_t> checksums;
    for (const CheckpointPart& part : checkpoint::read_manifest(folder).parts)
      checksums.push_back(part.crc32);
    return checksums;
  };
  std::vector<std::string> ignored;
  if (saved_steps_.front() == 0 &&
      checksums_in(checkpoint::Store(files_.checkpoints()).path_of(0)) ==
          checksums_in(checkpoint::find_checkpoint(job.checkpoint.from, ignored))) {
    return;
  }
  throw refusal(job, " holds a run that did not start from ",
                printable(job.checkpoint.from.string()), " (checkpoint.from). ", way_out);
}

void RunFolder::begin(const job::Job& job) {
  inputs_.job = job;
  if (if_present_ == IfPresent::overwrite) {
    for (const fs::path& path : contents_of(files_)) fs::remove_all(path);
  }
  replace_companions(files_, companions_);
  os::replace_file(files_.inputs(), inputs_.to_json());
  std::error_code ignored;  // a worker of the last scheduler may still be writing there
  fs::remove_all(files_.unpublished(), ignored);
  fs::create_directories(files_.unpublished());
  fs::create_directories(files_.logs());
  if (starting_point_.empty()) return;
  checkpoint::Store(files_.checkpoints()).add_as_initial(starting_point_, files_.unpublished());
}

}  // namespace troupe::report
