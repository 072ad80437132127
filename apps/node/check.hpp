#pragma once

#include <map>
#include <string>

#include "apps/node/roles.hpp"
#include "runtime/job/script.hpp"
#include "runtime/scheduler/job_shape.hpp"

namespace troupe::apps {

/// Null unless the job is a script's.
std::shared_ptr<const job::Script> load_script(const NodeArguments& arguments);
/// The job that the arguments name.
job::LoadedJob read_job(const NodeArguments& arguments);
/// That, and it prints its notices.
job::Job load_job(const NodeArguments& arguments);

/// "mlp with 235146 parameters; 60000 training samples, 10000 test samples".
std::string describe(const job::Job& job, const job::Facts& facts);

/// Those of this host's GPUs that the job may use. It may load CUDA, so it must come before
/// LibTorch's first use.
std::vector<Gpu> own_gpus(const job::Job& job);

/// What the job trains on if all its workers are on this host: "the CPU", or which GPUs. Throws
/// `InputError` if it lacks one that the job names.
std::string own_devices(const job::Job& job, bool began_on_cpus = false);

struct CheckedJob {
  job::Facts facts;
  scheduler::JobShape shape;
  std::map<std::string, std::string> companions;  ///< those that the data gives, by name
};

/// All that can be checked with no worker. Throws `InputError`.
CheckedJob check_job(const job::Job& job, const job::Script* script = nullptr);

}  // namespace troupe::apps
