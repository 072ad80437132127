#pragma once

// What workers ask of a server of the tables. It travels on the bulk channel, never through the
// scheduler. Each request but a `Push` is answered, in order, with its `Reply`.

#include <optional>
#include <variant>

#include "messages/ids.hpp"
#include "runtime/tables/specs.hpp"

namespace troupe::tables {

using Floats = std::vector<float>;
using Keys = std::vector<Key>;

struct Done {};

// -- Training -------------------------------------------------------------------------------------

/// Keys of one sparse table, each once and none of them padding, and a run of floats for each.
struct Rows {
  std::size_t table = 0;
  Keys keys;
  Floats values;
};

struct DenseValues {
  std::size_t table = 0;
  Floats values;  ///< this server's part
};

/// Summed over samples, and not yet divided.
struct Gradients {
  std::vector<DenseValues> dense;
  std::vector<Rows> sparse;
};

/// How each table takes one step's gradients.
struct Update {
  std::vector<Stride> dense;
  std::vector<Stride> sparse;
};

struct Push {
  using Reply = Done;
  Gradients gradients;
  Update update;
};

struct PulledRows {
  Floats vectors;
  Floats counts;  ///< shows and clicks
};

struct Pulled {
  std::vector<Floats> dense;
  std::vector<PulledRows> sparse;
};

/// An empty one tells that the pushes before it have been applied.
struct Pull {
  using Reply = Pulled;
  std::vector<std::size_t> dense;
  std::vector<Rows> sparse;  ///< with no values
};

/// Leaves one micro-batch of a step, to be summed with the others by the `Commit`.
struct Stage {
  using Reply = Done;
  Step step = 0;
  std::int64_t micro_batch = 0;
  Gradients gradients;
};

struct SquaredNorm {
  double value = 0;
};

/// Of the sum of what is staged for a step.
struct Measure {
  using Reply = SquaredNorm;
  Step step = 0;
};

/// Only the first for a step has any effect, so any worker may send it, in any generation. With no
/// update, the step is skipped.
struct Commit {
  using Reply = Done;
  Step step = 0;
  std::optional<Update> update;
};

struct TablePair {
  std::size_t from = 0;
  std::size_t to = 0;
};

/// Copies, and then shrinks. Only the first for a `turn` has any effect.
struct Maintain {
  using Reply = Done;
  std::int64_t turn = 0;
  std::vector<TablePair> dense;
  std::vector<TablePair> sparse;
  bool only_pushed = false;
  std::vector<std::size_t> shrunk;
};

// -- Whole values, with their state ---------------------------------------------------------------

struct DenseRecord {
  Floats values;
  Floats state;  ///< slot by slot; if it is left out, a write keeps what is there
  double steps = 0;
};

struct ReadDense {
  using Reply = DenseRecord;
  std::size_t table = 0;
};

struct WriteDense {
  using Reply = Done;
  std::size_t table = 0;
  DenseRecord record;
};

/// Records of those keys.
struct ReadRows {
  using Reply = Rows;
  Rows rows;
};

/// Records. Those that are absent are passed over.
struct WriteRows {
  using Reply = Done;
  Rows rows;
};

/// Adds changes, laid out as gradients, to the values themselves.
struct Add {
  using Reply = Done;
  Gradients changes;
};

/// A server keeps a sparse table in so many stripes, each with a lock of its own.
inline constexpr std::size_t stripe_count = 16;

/// The keys of one stripe, in order.
struct ListKeys {
  using Reply = Rows;
  std::size_t table = 0;
  std::size_t stripe = 0;
};

// -- Generations ----------------------------------------------------------------------------------

/// Which part of which state a server was made to be.
struct Stamp {
  std::uint64_t load = 0;  ///< names one loading of all servers
  int server = 0;
  int servers = 1;

  bool operator==(const Stamp&) const = default;
};

struct Status {
  bool is_whole = false;
  Stamp stamp;
  Commit last_commit;
  std::vector<std::int64_t> rows;  ///< by sparse table
};

struct Inspect {
  using Reply = Status;
};

/// Replaces all tables by empty ones, whose state is of `step`.
struct Create {
  using Reply = Done;
  Catalogue catalogue;
  Stamp stamp;
  Step step = 0;
  std::int64_t turn = 0;  ///< it has had every `Maintain` up to this one
};

/// Marks the state as whole, and drops what is staged.
struct Seal {
  using Reply = Done;
};

/// A connection's first request. One that `leads` shuts out all connections of earlier generations,
/// so that a worker that was dropped changes nothing when it wakes.
struct Open {
  using Reply = Done;
  std::string group;
  std::string owner;
  std::uint64_t session = 0;
  Generation generation = 0;
  bool leads = false;
  double linger_seconds = 0;  ///< for which a shared server keeps the group with no connection
};

/// In place of any reply. The connection closes after it.
struct Failure {
  bool is_refusal = false;  ///< asking again would not help
  std::string cause;
};

using Request = std::variant<Open, Inspect, Create, Seal, Pull, Push, Stage, Measure, Commit,
                             Maintain, ReadDense, WriteDense, ReadRows, WriteRows, Add, ListKeys>;
using Reply = std::variant<Failure, Done, Status, Pulled, SquaredNorm, DenseRecord, Rows>;

/// Adds `more` to `sum`, with one row for each key.
void merge(Gradients& sum, const Gradients& more);

/// Multiplies the gradients by their tables' scales, and sets those to 1.
void fold_scales(Push& push);

}  // namespace troupe::tables
