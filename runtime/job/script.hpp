#pragma once

// What a Python script says of its job. The package writes it as JSON.

#include "messages/agents.hpp"
#include "runtime/job/facts.hpp"
#include "runtime/job/job_file.hpp"

namespace troupe::job {

inline bool is_script(const Job& job) { return job.data.kind == "script"; }

/// Something that must be the same in all workers, and when the run is resumed.
struct Trait {
  std::string name;
  std::string value;
  std::string place;  ///< the script's file and line
};

struct Script {
  /// Throws `InputError`.
  static Script parse(std::string_view json);
  std::string to_json() const;

  /// Throws `InputError`, with the script's line, also for a key that a script would ignore.
  LoadedJob load(const std::vector<std::string>& overrides) const;
  Facts facts() const;
  /// As `worker::Trainer::prepare` gives it.
  std::vector<std::string> lines() const;
  /// A line for each of the first few traits that `later` has otherwise.
  std::vector<std::string> differences(const Script& later) const;

  std::string name;
  std::string checksum;  ///< of its source
  ScriptCommand command;
  std::vector<Trait> settings;  ///< job keys, with values in TOML
  std::vector<Trait> traits;
  std::int64_t stored_samples = 0;  ///< in the training set
  std::int64_t train_samples = 0;   ///< in an epoch
  std::int64_t test_samples = 0;
  std::vector<LayerFacts> layers;
  std::vector<std::string> metrics;
  std::int64_t process_bytes = 0;  ///< that its process has in memory, beside the model
  bool has_frozen = false;         ///< parameters, which all checkpoints share
  std::string
      scratch;        ///< a folder that holds this description and `start`, until the job has begun
  std::string start;  ///< a checkpoint of step 0; empty if the run has checkpoints already
};

}  // namespace troupe::job
