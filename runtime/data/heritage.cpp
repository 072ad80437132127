#include "runtime/data/heritage.hpp"

#include "messages/text.hpp"
#include "runtime/checkpoint/strict_json.hpp"
#include "runtime/job/heritage_file.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/os/files.hpp"

namespace troupe::data {
namespace {

namespace fs = std::filesystem;
using checkpoint::Json;

constexpr int heritage_format = 1;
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
  for (const fs::path& shelf : {from, from.parent_path()}) {
    if (shelf == job::RunFiles{shelf.parent_path()}.checkpoints()) return shelf.parent_path();
  }
  return from;
}

}  // namespace

Heritage Heritage::left_to(const job::Job& job) {
  const fs::path origin = origin_of(job);
  const fs::path file = origin / job::heritage_file;
  if (origin.empty() || !fs::exists(file)) return {};
  const std::string text = os::read_input(file, most_bytes);
  try {
    const Json document = checkpoint::parse_within_limits(text);
    if (document.at("format") != heritage_format) {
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

std::string Heritage::to_json() const {
  Json document = {{"format", heritage_format}};
  if (!means.empty()) document["means"] = means;
  if (!classes.empty()) document["classes"] = classes;
  if (!columns.empty()) document["columns"] = columns;
  return document.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + '\n';
}

}  // namespace troupe::data
