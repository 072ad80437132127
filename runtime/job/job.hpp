#pragma once

// A job file as plain values. docs/job-file.md explains each key; schema.cpp gives its limits. Code
// that needs one section includes only that, from sections/.

#include <filesystem>
#include <map>
#include <string>

#include "messages/errors.hpp"
#include "runtime/job/sections/checkpoint.hpp"
#include "runtime/job/sections/cluster.hpp"
#include "runtime/job/sections/data.hpp"
#include "runtime/job/sections/model.hpp"
#include "runtime/job/sections/optimizer.hpp"
#include "runtime/job/sections/report.hpp"
#include "runtime/job/sections/tables.hpp"
#include "runtime/job/sections/train.hpp"

namespace troupe::job {

using Path = std::filesystem::path;

struct Job {
  std::int64_t format = 1;
  std::int64_t seed = 0;
  Path output;
  Model model;
  Data data;
  Train train;
  Optimizer optimizer;
  Outer outer;
  Cluster cluster;
  Checkpoint checkpoint;
  Sample sample;
  std::map<std::string, Table> tables;
  InstanceWeights instance_weights;
  Copy copy;
  Offload offload;
  Report report;
  Dump dump;

  /// Where each key was given, as "file:line:column" or "--set"; under "", the file itself.
  std::map<std::string, std::string> origins;

  /// Whether each replica keeps what rounding has left out of its messages.
  bool has_residuals() const {
    return (train.steps_alone() ? outer.wire : train.wire) != Wire::float32;
  }

  /// An error that points at `key`, or at the file if the key was left out.
  InputError error_at(const std::string& key, const std::string& cause) const;
};

/// Of a training set of that size: all, or with `data.drop_last` those that fill whole batches.
std::int64_t samples_per_epoch(const Job& job, std::int64_t samples);

/// Whether a name fits one of the shell-style patterns.
bool matches(const std::vector<std::string>& patterns, const std::string& name);

}  // namespace troupe::job
