#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "runtime/job/facts.hpp"
#include "runtime/job/job.hpp"

namespace troupe::training {

struct Inspection {
  job::Facts facts;
  /// The files that the data adds to those beside the model, by name.
  std::map<std::string, std::string> companions;
};

/// Opens the job's data and tries its model and weights on a few samples, a layer at a time.
/// Throws `InputError`, so that no worker need be started to find a mistake.
Inspection inspect(const job::Job& job);

/// Adds what a plan says of a worker's memory, beside its state.
void measure_memory(const job::Job& job, job::Facts& facts);

/// The files that belong beside the model, such as its configuration and its tokenizer, by name.
/// Throws `InputError`.
std::map<std::string, std::string> companions_of(const job::Job& job);

/// The prompt and what a language model writes after it, computed on the CPU from the mapped
/// `model_file` and the companions beside it. None if the job has no such model or wants no sample.
std::optional<std::string> generate_sample(const job::Job& job,
                                           const std::filesystem::path& model_file);

}  // namespace troupe::training
