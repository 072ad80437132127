#include "runtime/training/inspect/model_files.hpp"

#include "runtime/models/gpt2/config.hpp"
#include "runtime/models/gpt2/sample.hpp"

namespace troupe::training {

std::map<std::string, std::string> companions_of(const job::Job& job) {
  if (job.model.kind != "gpt2") return {};
  return models::gpt2::companions_of(job);
}

std::optional<std::string> generate_sample(const job::Job& job,
                                           const std::filesystem::path& model_file) {
  if (job.model.kind != "gpt2" || job.sample.length == 0) return std::nullopt;
  return models::gpt2::write_sample(job, model_file);
}

}  // namespace troupe::training
