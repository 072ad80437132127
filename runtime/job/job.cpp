#include "runtime/job/job.hpp"

#include <algorithm>

#include <fnmatch.h>

#include "messages/text.hpp"

namespace troupe::job {

InputError Job::error_at(const std::string& key, const std::string& cause) const {
  auto origin = origins.find(key);
  if (origin == origins.end()) origin = origins.find("");
  const std::string place = origin == origins.end() ? "" : origin->second + ": ";
  return InputError{concat(place, printable(key), ": ", cause)};
}

Headcounts Cluster::helpers() const {
  Headcounts counts = roles;
  counts[sampler_role] = samplers;
  counts[server_role] = servers;
  std::erase_if(counts, [](const auto& entry) { return entry.second == 0; });
  return counts;
}

bool matches(const std::vector<std::string>& patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  });
}

std::size_t group_of(const Optimizer& optimizer, const std::string& parameter_name) {
  for (std::size_t index = 0; index < optimizer.groups.size(); ++index) {
    if (matches(optimizer.groups[index].match, parameter_name)) return index + 1;
  }
  return 0;
}

const OptimizerOptions& options_of(const Optimizer& optimizer, std::size_t group) {
  return group == 0 ? optimizer.options : optimizer.groups[group - 1].options;
}

std::int64_t samples_per_epoch(const Job& job, std::int64_t samples) {
  if (!job.data.drop_last) return samples;
  if (samples >= job.train.batch) return samples - samples % job.train.batch;
  throw job.error_at("data.drop_last", concat("leaves nothing of ", counted(samples, "sample"),
                                              ", as train.batch is ", job.train.batch));
}

}  // namespace troupe::job
