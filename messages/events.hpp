#pragma once

// What the scheduler publishes: the one history of a run, in order. Where it must know that an
// event has reached the run folder, it waits for a `Receipt`.

#include <string>
#include <variant>
#include <vector>

#include "messages/journal.hpp"
#include "messages/protocol.hpp"

namespace troupe::events {

/// Some stage has no live copy. Answered by `checkpoint_found`.
struct CheckpointWanted {
  Generation generation = 0;
};

/// In this order: the history so far is written, the journal is synced, and steps and evaluations
/// after `journal.step` leave the history, as they will run again. Answered by `journal_synced`.
struct Decided {
  Journal journal;
};

/// A generation's members have their ranks.
struct Planned {
  Generation generation = 0;
  std::vector<RankedMember> members;
  WorkerPlan plan;  ///< rank 0's
  Step step = 0;    ///< that it starts from
  Step last_step = 0;
  std::vector<std::string> layers;  ///< their names
  std::vector<RankedMember> others;
  std::string gpus;  ///< in words; empty if no worker has one
};

/// The members that do not train now: those of other roles, and then spares.
struct OthersChanged {
  std::vector<RankedMember> others;
};

/// What a process on another host has written.
struct Logged {
  std::string host;
  std::string process;
  std::string text;
};

/// This step has been applied, or skipped, for good, unless a `Decided` goes back before it.
struct Stepped {
  StepReport report;
  std::int64_t epoch = 0;
  std::int64_t samples = 0;
  double learning_rate = 0;
};

struct Evaluated {
  Step step = 0;
  std::int64_t epoch = 0;
  std::int64_t samples = 0;
  std::vector<Total> totals;
  double time = 0;
};

/// Every part of a checkpoint is synced, in `RunFiles::unpublished_checkpoint`, and the history has
/// reached its step. Answered by `checkpoint_published`.
struct Saved {
  Generation generation = 0;
  Step step = 0;
  Cursor cursor;  ///< of the next step
  std::vector<CheckpointPart> parts;
  bool is_best = false;      ///< so far, by `checkpoint.best`
  double stall_seconds = 0;  ///< the longest that it held up a worker
};

/// A checkpoint could not be written. Its parts can go.
struct NotSaved {
  Generation generation = 0;
  Step step = 0;
  std::string cause;
};

struct MemberLost {
  RankedMember row;
  std::string cause;
};

/// On its own request, or as the job has shrunk.
struct MemberLeft {
  RankedMember row;
  std::string cause;
};

/// The job has made headway again after a failure.
struct Recovered {
  Generation generation = 0;
  Step step = 0;  ///< that it went on from
  std::int32_t workers = 0;
  bool from_checkpoint = false;
  double seconds = 0;  ///< since the failure was noticed
  std::string cause;
};

/// What a worker was asked to show.
struct Observed {
  std::int32_t rank = 0;
  std::vector<Reading> readings;
};

struct Notice {
  std::string text;
};

/// Text that the final model wrote.
struct Sample {
  std::string text;
};

/// Always the last event. With `ExitStatus::done`, the checkpoint of `step` has been published, and
/// holds the final model; `reason` is then empty unless the run has stopped early by itself.
struct Ended {
  ExitStatus status = ExitStatus::done;
  Step step = 0;
  std::string reason;
};

using Event = std::variant<CheckpointWanted, Decided, Planned, OthersChanged, Logged, Stepped,
                           Evaluated, Saved, NotSaved, MemberLost, MemberLeft, Recovered, Observed,
                           Notice, Sample, Ended>;

using Receipt =
    std::variant<checkpoint_found, journal_synced, history_written, checkpoint_published>;

/// What a scheduler finds in the run folder when it starts.
struct Past {
  Journal journal;  ///< less the members that are known to have ended
  Step step = 0;    ///< the last in the history
  /// In order. A total that was read back has its mean and a count of 1.
  std::vector<Evaluated> evaluations;
  Step best_step = 0;          ///< of the checkpoint that is kept as the best
  bool was_restarted = false;  ///< the scheduler, by its supervisor and within one job
};

/// What a scheduler tells whoever starts its workers, whenever it changes.
struct Staffing {
  Headcounts wanted;  ///< of its processes, that the job has use for; none, once it is ending
  std::int64_t fewest_workers = 0;  ///< that it can go on with; 0 until it is under way
  // Since the last:
  std::vector<Member> ready;
  std::vector<Member> lost;  ///< they count no longer, even if their processes last
  std::vector<Member> left;

  /// Since this scheduler started. Members of the last one that have not come back are then lost.
  bool has_had_a_lease = false;
};

}  // namespace troupe::events
