#pragma once

// The parts of a job that show what it does.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace troupe::job {

struct Report {
  std::vector<std::string> fetch;
  std::vector<std::string> labels;  ///< for `fetch`, by position; default: the tensors' names
  std::int64_t every = 100;         ///< steps between fetches, and between timings
  bool debug = false;
  std::vector<std::string> check_nan;
  bool tensorboard = true;
  std::vector<std::int64_t> trace;  ///< the first and the last step
  std::string http;                 ///< HOST:PORT for /metrics and /healthz
};

enum class Sampling { random, hash };

struct Dump {
  std::vector<std::string> fields;
  std::vector<std::string> parameters;
  std::int64_t every = 100;  ///< steps between dumps of the parameters
  bool simple = false;
  std::filesystem::path path;  ///< default: dumps/ in the output folder
  std::string name;            ///< in place of the rank, in the files' names
  std::int64_t files = 1;      ///< of the whole job
  std::vector<std::string> converter;
  std::int64_t one_in = 1;
  Sampling sampling = Sampling::random;
};

}  // namespace troupe::job
