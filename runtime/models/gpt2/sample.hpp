#pragma once

#include <optional>
#include <string>

#include "runtime/job/job.hpp"

namespace troupe::models::gpt2 {

/// The job's prompt and what the saved model writes after it, as valid UTF-8. None if no
/// tokenizer lies beside `model_file`.
std::optional<std::string> write_sample(const job::Job& job, const job::Path& model_file);

}  // namespace troupe::models::gpt2
