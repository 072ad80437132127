#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/job/job.hpp"
#include "runtime/models/model.hpp"

namespace troupe::training {

/// Where a run's first values come from: a file of weights, or draws keyed by the seed and each
/// name.
class InitialWeights {
 public:
  /// Throws `InputError` if the file cannot be read.
  InitialWeights(const job::Job& job, const models::Model& model);

  /// Throws `InputError` unless the file and the whole model's variables fit each other.
  void check(const std::vector<models::Variable*>& variables) const;

  /// Variables that the file does not have keep their values.
  void copy_stored_to(const std::vector<models::Variable*>& variables) const {
    for (const models::Variable* variable : variables) {
      if (is_stored(variable->name)) variable->value.detach().copy_(value_of(*variable));
    }
  }
  bool is_stored(const std::string& name) const { return stored_names_.contains(name); }

  /// The whole first value of a variable, on the CPU.
  at::Tensor value_of(const models::Variable& variable) const;

 private:
  at::Tensor read(const std::string& stored_name) const;
  bool is_drawn(const std::string& name) const;
  void check_reinit(const std::vector<models::Variable*>& variables) const;

  const job::Job& job_;
  job::Path file_;                                        ///< of weights, or an index of such files
  std::map<std::string, job::Path> files_;                ///< by stored name
  std::vector<std::string> left_out_;                     ///< of the file, by `model.reinit`
  std::multimap<std::string, std::string> stored_names_;  ///< by variable; tied ones have several
};

}  // namespace troupe::training
