#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "runtime/job/data_files.hpp"

namespace troupe::data::images {

/// The images of one set, in order: by folder of the job, by class, and by name.
class Catalog {
 public:
  /// Gives the classes by their numbers, from those that there are, in the order of their names.
  using Numbering = std::function<std::vector<std::string>(const std::vector<std::string>&)>;

  /// Of `data.train`. Throws `InputError`.
  Catalog(const job::Job& job, const Numbering& number);
  /// Of `data.test`, which has no other classes.
  Catalog(const job::Job& job, const Catalog& train);

  std::int64_t size() const { return starts_.back(); }
  job::Path path(std::int64_t index) const;
  /// Its path from the set's folder, or the whole if two predictions would have one id.
  std::string id(std::int64_t index) const;
  std::size_t longest_id() const { return longest_id_; }
  const std::vector<std::string>& classes() const { return classes_; }
  /// The class of each image. Empty unless all are in classes, as they must be to train.
  const std::vector<std::int64_t>& targets() const { return targets_; }

 private:
  void list(const job::Job& job, const std::vector<job::Path>& folders, job::LooseImages loose);
  void tell_ids_apart();
  void number_classes();
  std::size_t part_of(std::int64_t index) const;

  std::vector<job::ImageClass> parts_;
  std::vector<std::int64_t> starts_{0};  ///< the first index of each part, and then the size
  std::vector<std::string> classes_;
  std::vector<std::int64_t> targets_;
  std::size_t longest_id_ = 1;
  bool has_whole_paths_ = false;
};

/// Finds most broken images before training, at far less than the cost of decoding all: only a file
/// that does not start and end as an image does is decoded. Throws `InputError`, which names them.
void screen(const Catalog& catalog);

}  // namespace troupe::data::images
