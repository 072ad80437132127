#include "runtime/scheduler/report/inputs.hpp"

#include <nlohmann/json.hpp>

#include "messages/text.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/os/files.hpp"

namespace troupe::job {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fingerprint, bytes, crc32)
}

namespace troupe::report {
namespace {

using Json = nlohmann::json;

constexpr int inputs_format = 1;

}  // namespace

Inputs Inputs::read(const job::Path& file) {
  const auto error = [&](std::string_view cause) {
    return InputError(concat(printable(file.string()), ": ", cause));
  };
  try {
    const Json document = Json::parse(os::read_all(os::open_input(file)));
    if (document.at("format") != inputs_format) throw error("was written by a later release");
    Inputs inputs{job::parse(document.at("job").get<std::string>(), file).job,
                  document.at("files")};
    if (document.contains("script"))
      inputs.script = std::make_shared<job::Script>(job::Script::parse(document["script"].dump()));
    return inputs;
  } catch (const Json::exception&) {
    throw error("is damaged, so it is not known which job this run is of");
  }
}

std::string Inputs::to_json() const {
  Json document{{"format", inputs_format}, {"job", job::to_toml(job)}, {"files", files}};
  if (script) document["script"] = Json::parse(script->to_json());
  return document.dump(2) + '\n';
}

std::vector<std::string> Inputs::identity_differences(const Inputs& later) const {
  job::Job earlier = job;
  // A file that was read without a question can need this answer in a later release.
  if (!earlier.data.header && later.job.data.header == false) earlier.data.header = false;
  // That key has no effect on these jobs, and its default for `wide_deep` depends on the release.
  if (!job.train.losses.empty() ||
      (job.train.infer && job.data.label.empty() && job.model.kind == "wide_deep"))
    earlier.train.loss = later.job.train.loss;
  std::vector<std::string> lines = job::differences(earlier, later.job, job::KeyClass::identity);
  if (script && later.script)
    std::ranges::move(script->differences(*later.script), std::back_inserter(lines));
  auto before = files;
  auto after = later.files;
  for (const auto& entry : before) after.try_emplace(entry.first);
  for (const auto& [key, fingerprints] : after) {
    if (before[key] != fingerprints) lines.push_back(key + ": the files have other contents");
  }
  return lines;
}

}  // namespace troupe::report
