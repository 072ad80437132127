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

/// The folders in `folder`, in order, with the JPEG and PNG files at any depth in each. A folder
/// with no folders in it is one class with no name. Whatever is hidden is left out. Throws
/// `InputError`.
std::vector<ImageClass> image_classes_in(const Path& folder);

}  // namespace troupe::job
