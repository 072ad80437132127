#include "runtime/checkpoint/store.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iomanip>

#include "messages/text.hpp"

namespace troupe::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view prefix = "step-";
/// Names the best, also where links are not kept.
constexpr const char* best_note = "best.txt";

std::string name_of(Step step) { return concat(prefix, std::setfill('0'), std::setw(9), step); }

std::optional<Step> step_of(const fs::path& path) {
  const std::string name = path.filename();
  Step step = -1;
  if (name.starts_with(prefix)) {
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
  }
  return step >= 0 && name == name_of(step) ? std::optional(step) : std::nullopt;
}

void share(const fs::path& file, const fs::path& folder) {
  const fs::path place = folder / file.filename();
  std::error_code cannot_link;
  fs::create_hard_link(file, place, cannot_link);
  if (!cannot_link) return;
  fs::copy_file(file, place);
  os::OutputFile(place, os::OutputFile::Mode::append).sync();
}

/// None if it is intact.
std::optional<std::string> damage_to(const fs::path& folder, Step step) {
  try {
    if (const Step found = verify(folder).step; found != step) {
      return concat(printable(folder.string()), ": it is the checkpoint of step ", found);
    }
    return std::nullopt;
  } catch (const Damage& damage) {
    return damage.what();
  }
}

}  // namespace

os::Path Store::path_of(Step step) const { return folder_ / name_of(step); }

std::vector<Step> Store::steps() const {
  std::vector<Step> steps;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, absent)) {
    if (const auto step = step_of(entry.path())) steps.push_back(*step);
  }
  std::ranges::sort(steps);
  return steps;
}

Step Store::best_step() const {
  std::string name;
  std::ifstream(folder_ / best_note) >> name;
  const Step step = step_of(name).value_or(0);
  std::error_code absent;
  return fs::exists(path_of(step), absent) ? step : 0;
}

std::optional<Step> Store::newest_intact(
    const std::function<void(Step, const std::string&)>& on_damage) const {
  for (std::vector<Step> left = steps(); !left.empty(); left.pop_back()) {
    const auto damage = damage_to(path_of(left.back()), left.back());
    if (!damage) return left.back();
    // A run that goes on has pruned it meanwhile.
    if (!fs::exists(fs::symlink_status(path_of(left.back())))) return newest_intact(on_damage);
    on_damage(left.back(), *damage);
  }
  return std::nullopt;
}

void Store::add(const os::Path& whole, Step step) {
  if (fs::create_directories(folder_)) os::sync_folder(folder_.parent_path());
  if (fs::exists(path_of(step)) && damage_to(path_of(step), step)) set_aside(step);
  if (fs::exists(path_of(step))) {
    fs::remove_all(whole);
  } else {
    os::publish(whole, path_of(step));
  }
  link("latest", step);
}

void Store::add_as_initial(const os::Path& other, const os::Path& scratch) {
  const os::Path folder = scratch / name_of(0);
  fs::create_directories(folder);
  Manifest manifest = read_manifest(other);
  for (const CheckpointPart& part : manifest.parts) share(other / part.file, folder);
  manifest.step = 0;
  manifest.cursor = {};
  write_manifest(folder, manifest);
  add(folder, 0);
}

CheckpointPart Store::share_frozen_part(const os::Path& folder) const {
  for (const Step step : steps()) {
    try {
      const std::vector<CheckpointPart> parts = read_manifest(path_of(step)).parts;
      if (parts.empty() || parts.back().file != frozen_part ||
          !fs::exists(path_of(step) / frozen_part))
        continue;
      share(path_of(step) / frozen_part, folder);
      return parts.back();
    } catch (const Damage&) {  // another may do
    }
  }
  throw std::system_error(std::make_error_code(std::errc::no_such_file_or_directory),
                          "no earlier checkpoint holds the frozen parameters");
}

void Store::mark_best(Step step) {
  os::replace_file(folder_ / best_note, name_of(step) + '\n');
  link("best", step);
}

void Store::prune(std::int64_t keep, const os::Path& scratch) {
  const std::vector<Step> all = steps();
  const Step best = best_step();
  for (std::int64_t index = 0; index < std::ssize(all) - keep; ++index) {
    if (all[index] == 0 || all[index] == best) continue;
    const os::Path doomed = scratch / name_of(all[index]);
    fs::rename(path_of(all[index]), doomed);
    fs::remove_all(doomed);
  }
}

os::Path Store::set_aside(Step step) {
  os::Path aside = folder_ / ("damaged-" + name_of(step));
  while (fs::exists(aside)) aside += "-again";
  if (step == best_step()) {
    fs::remove(folder_ / best_note);
    link("best", std::nullopt);
  }
  os::publish(path_of(step), aside);
  const std::vector<Step> left = steps();
  link("latest", left.empty() ? std::nullopt : std::optional(left.back()));
  return aside;
}

// The links are a convenience, so a file system without them is no error.
void Store::link(const std::string& name, std::optional<Step> step) {
  const os::Path aside = folder_ / ('.' + name);
  std::error_code failed;
  // A copy that followed the links has left a second copy of some checkpoint in their place.
  if (fs::is_directory(fs::symlink_status(folder_ / name))) fs::remove_all(folder_ / name, failed);
  fs::remove(step ? aside : folder_ / name, failed);
  if (!step) return;
  fs::create_directory_symlink(name_of(*step), aside, failed);
  if (!failed) fs::rename(aside, folder_ / name, failed);
}

os::Path find_checkpoint(const os::Path& path, std::vector<std::string>& notices) {
  const auto error = [&](const auto&... cause) {
    return InputError(concat(printable(path.string()), ": ", cause...));
  };
  std::error_code problem;
  os::Path real = fs::canonical(path, problem);
  if (problem) throw error("cannot be read: ", problem.message());
  if (!fs::is_directory(real)) {
    throw error("is a file, and not the folder of a run or of a checkpoint");
  }
  if (fs::exists(real / manifest_name) || step_of(real)) {
    verify(real);
    return real;
  }

  const Store store(fs::exists(real / "checkpoints") ? real / "checkpoints" : real);
  std::vector<std::string> damage;
  const auto step = store.newest_intact([&](Step damaged, const std::string& cause) {
    damage.push_back(concat("the checkpoint of step ", damaged, " is damaged: ", cause));
  });
  if (!step && damage.empty()) throw error("is no checkpoint, and holds none");
  if (!step) throw error("has no intact checkpoint:\n  ", join(damage, "\n  "));
  notices.insert(notices.end(), damage.begin(), damage.end());
  return store.path_of(*step);
}

}  // namespace troupe::checkpoint
