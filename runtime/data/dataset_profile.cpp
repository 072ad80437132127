#include "runtime/data/dataset_profile.hpp"

#include <set>

#include "messages/text.hpp"
#include "runtime/checkpoint/strict_json.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/os/files.hpp"

namespace troupe::data {
namespace {

namespace fs = std::filesystem;
using checkpoint::Json;

constexpr int profile_format = 1;
constexpr std::size_t most_bytes = std::size_t{1} << 28;

/// The folder that the job's weights come from. Empty if the job is to learn from its own data.
fs::path origin_of(const job::Job& job) {
  if (job.checkpoint.from.empty()) {
    return job.train.infer ? job.model.init.parent_path() : fs::path();
  }
  std::error_code is_gone;
  fs::path from = fs::canonical(job.checkpoint.from, is_gone);
  // The other run may be removed once this one has begun, and has its own copy.
  if (is_gone) return job.output;
  if (fs::exists(job::RunFiles{from}.checkpoints())) return from;
  for (const fs::path& store : {from, from.parent_path()}) {
    if (store == job::RunFiles{store.parent_path()}.checkpoints()) return store.parent_path();
  }
  return from;
}

DatasetProfile profile_in(const fs::path& origin) {
  const fs::path file = origin / job::profile_file;
  if (origin.empty() || !fs::exists(file)) return {};
  const std::string text = os::read_input(file, most_bytes);
  try {
    const Json document = checkpoint::parse_within_limits(text);
    if (document.at("format") != profile_format) {
      throw InputError("was written by a later release");
    }
    return {document.value("means", std::vector<double>()),
            document.value("classes", std::vector<std::string>()),
            document.value("columns", std::vector<std::string>())};
  } catch (const InputError& cause) {
    throw InputError(concat(printable(file.string()), ": ", cause.what()));
  } catch (const Json::exception&) {
    throw InputError(printable(file.string()) + ": is damaged");
  }
}

}  // namespace

DatasetProfile DatasetProfile::left_to(const job::Job& job) { return profile_in(origin_of(job)); }

DatasetProfile DatasetProfile::kept_by(const job::Job& job) {
  try {
    const job::Path earlier = job::load(job::RunFiles{job.output}.job(), {}).job.checkpoint.from;
    return !earlier.empty() && earlier == job.checkpoint.from ? profile_in(job.output)
                                                              : DatasetProfile();
  } catch (const InputError&) {
    return {};
  }
}

std::vector<std::string> number_classes(const job::Job& job,
                                        const std::vector<std::string>& in_order,
                                        std::vector<std::string>& notices) {
  std::vector<std::string> classes = DatasetProfile::left_to(job).classes;
  if (classes.empty() || classes == in_order) return in_order;
  if (DatasetProfile::kept_by(job).classes == in_order) {
    notices.emplace_back(
        "the classes keep the numbers that this run began with, which are not those of "
        "checkpoint.from");
    return in_order;
  }
  const std::set known(classes.begin(), classes.end());
  const std::set present(in_order.begin(), in_order.end());
  std::vector<std::string> changes;
  std::size_t place = 0;
  for (const std::string& name : in_order) {
    if (known.contains(name)) continue;
    while (place < classes.size() && present.contains(classes[place])) ++place;
    changes.push_back(quote(name) + (place < classes.size()
                                         ? " takes the place of " + quote(classes[place])
                                         : " is new"));
    classes.resize(std::max(classes.size(), place + 1));
    classes[place] = name;
  }
  constexpr std::size_t most_named = 10;
  if (changes.size() > most_named) {
    changes[most_named] = concat("and ", changes.size() - most_named, " more");
    changes.resize(most_named + 1);
  }
  if (!changes.empty())
    notices.push_back("the model was trained on other classes: " + join(changes));
  return classes;
}

std::string DatasetProfile::to_json() const {
  Json document = {{"format", profile_format}};
  if (!means.empty()) document["means"] = means;
  if (!classes.empty()) document["classes"] = classes;
  if (!columns.empty()) document["columns"] = columns;
  return document.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + '\n';
}

}  // namespace troupe::data
