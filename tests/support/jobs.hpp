#pragma once

#include <string>
#include <vector>

#include "runtime/job/facts.hpp"
#include "runtime/job/job_file.hpp"

namespace troupe::tests {

inline constexpr const char* small_job_text = R"([model]
kind = "mlp"
sizes = [4, 8, 3]

[data]
kind = "tensors"
train = "train.safetensors"

[train]
epochs = 3
batch = 16
)";

inline job::Job small_job(const std::vector<std::string>& overrides = {}) {
  return job::parse(small_job_text, "/jobs/small.toml", overrides).job;
}

inline std::vector<Gpu> some_gpus(int count) {
  std::vector<Gpu> gpus(count, {.model = "H100"});
  for (int index = 0; index < count; ++index) gpus[index].uuid = std::to_string(index);
  return gpus;
}

/// 100 training samples, so an epoch of `small_job` has 7 steps and a short last batch.
inline job::Facts small_facts(int layers = 8) {
  job::Facts facts{.train_samples = 100, .test_samples = 37, .metrics = {"loss"}};
  for (int layer = 0; layer < layers; ++layer) {
    const std::string name = std::to_string(layer);
    facts.layers.push_back({name, {{name + ".weight", 10}}, 1.0});
  }
  return facts;
}

}  // namespace troupe::tests
