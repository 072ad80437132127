#pragma once

// What a model needs to know of the set that it was trained on, and its weights do not hold. A run
// keeps that beside its model, so that other data can be read as that set was.

#include <string>
#include <vector>

#include "runtime/job/job.hpp"

namespace troupe::data {

struct DatasetProfile {
  std::vector<double> means;         ///< of each dense value of a sample
  std::vector<std::string> classes;  ///< by their numbers
  std::vector<std::string> columns;  ///< `data.dense`, and then `data.sparse`

  /// That of the run that `checkpoint.from` names, or with `train.infer` and no such run, that
  /// beside `model.init`. Empty if there is none. Throws `InputError`.
  static DatasetProfile left_to(const job::Job& job);

  /// The job's own, if an earlier start of it has left one in its output folder.
  static DatasetProfile kept_by(const job::Job& job);

  bool empty() const { return means.empty() && classes.empty() && columns.empty(); }
  std::string to_json() const;
};

/// The classes that a set has, by their numbers. Those that the model was trained on keep theirs,
/// and new ones take the places of those that are gone, with a notice.
std::vector<std::string> number_classes(const job::Job& job,
                                        const std::vector<std::string>& in_order,
                                        std::vector<std::string>& notices);

/// A training set that has one.
class Profiled {
 public:
  virtual ~Profiled() = default;

  virtual DatasetProfile profile() const = 0;
  /// Whether any sample would differ with another.
  virtual bool depends_on_profile() const = 0;
};

}  // namespace troupe::data
