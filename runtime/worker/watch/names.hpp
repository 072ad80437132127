#pragma once

// The names by which a job asks for tensors. docs/observing.md lists them.

#include <string>
#include <vector>

#include "runtime/models/model.hpp"

namespace troupe::watch {

inline constexpr const char* loss_name = "loss";
inline constexpr const char* id_name = "id";

inline std::string output_name(const std::string& layer, const std::string& output) {
  return layer + '.' + output;
}

inline std::string gradient_name(const std::string& parameter) { return parameter + ".grad"; }

/// Whether a name is in the list, or fits one of its patterns.
bool picks(const std::vector<std::string>& patterns, const std::string& name);

/// Whether any option looks at tensors.
bool sees_tensors(const job::Job& job);

/// The shapes of a forward pass on a few samples.
struct Trial {
  using Shapes = std::map<std::string, models::Shape>;

  std::int64_t samples = 0;
  std::vector<Shapes> outputs;  ///< by layer
};

/// Throws `InputError` if the job asks for a tensor that is not there or does not suit its use.
void check_names(const job::Job& job, const models::Model& model, const data::IndexedSource& source,
                 models::State& state, const Trial& trial);

}  // namespace troupe::watch
