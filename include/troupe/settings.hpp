#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include <troupe/options.hpp>

namespace troupe {

/// What your code gets of the job file. It outlives whatever is made from it. Paths are absolute.
struct Settings {
  std::int64_t seed = 0;
  Options model_options;
  Options data_options;
  std::vector<std::filesystem::path> train_files;  ///< `data.train`
  std::vector<std::filesystem::path> test_files;   ///< `data.test`
  std::filesystem::path output;
};

}  // namespace troupe
