#pragma once

// What follows from a job's choice of trainer.

#include "runtime/job/job.hpp"

namespace troupe::job {

/// Fills in the counts of processes that the trainer implies.
void settle_trainer(Job& job, std::vector<std::string>& notices);

/// Throws `InputError` for keys that do not suit the trainer, or each other.
void validate_trainer(const Job& job);

/// The stages of `offload` or `hetero_pipeline` on so many workers. The first, which reads the
/// data, has those that the others leave. Empty for the other trainers.
std::vector<Stage> stages_of(const Job& job, std::int64_t workers);

/// That the job can go on with.
std::int64_t fewest_workers(const Job& job);

/// The entry of `cluster.device`, or of a stage, that is for that rank of so many.
std::string device_of(const Job& job, std::int64_t rank, std::int64_t workers);

/// The widths of a model's sparse tables, by name, and of those that are copied from them.
std::map<std::string, std::int64_t> with_copies(const Job& job,
                                                std::map<std::string, std::int64_t> widths);

/// The pairs of `lists`, by position, in an order that keeps to `copy.after`.
std::vector<std::size_t> copy_order(const Job& job, const CopyLists& lists);

}  // namespace troupe::job
