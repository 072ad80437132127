#pragma once

// Which files a job's data is in. Sources and fingerprints must agree on that.

#include <string>
#include <vector>

#include "runtime/job/job.hpp"

namespace troupe::job {

/// `paths`, with each shell pattern replaced by the files that match it, in the order of their
/// bytes. A path that exists is no pattern. Throws `InputError`, at `key`, if one matches nothing.
std::vector<Path> files_matching(const Job& job, const std::string& key,
                                 const std::vector<Path>& paths);

struct ImageClass {
  std::string name;
  Path folder;
  std::vector<std::string> images;  ///< relative to `folder`, in order
};

/// What becomes of the images that lie beside folders.
enum class LooseImages { left_out, listed };

/// Inference must give a line for every image of `data.train`.
inline LooseImages loose_images_of(const Job& job, const std::string& key) {
  return job.train.infer && key == "data.train" ? LooseImages::listed : LooseImages::left_out;
}

/// The folders in `folder`, in order, with the JPEG and PNG files at any depth in each. A folder
/// with no folders in it is one class with no name, as are loose images that are listed. Whatever
/// is hidden is left out. Throws `InputError`.
std::vector<ImageClass> image_classes_in(const Path& folder, LooseImages loose);

}  // namespace troupe::job
