#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "runtime/tables/sparse_table.hpp"

namespace troupe::tables {

/// With `none`, threads read and step the dense tables at the same time, as Hogwild! does.
enum class Locking { by_table, none };

/// One server's part of all of a job's tables. Any thread may call it, but for a `Create` only
/// while no other does.
class Store {
 public:
  explicit Store(Locking locking = Locking::by_table) : locking_(locking) {}

  Reply handle(const Request& request);

 private:
  struct DenseTable {
    Rule rule;
    DenseRecord record;
    std::mutex mutex;
  };

  Done on(const Open& /*request*/) { return {}; }
  Status on(const Inspect& request);
  Done on(const Create& request);
  Done on(const Seal& request);
  Pulled on(const Pull& request);
  Done on(const Push& request);
  Done on(const Stage& request);
  SquaredNorm on(const Measure& request);
  Done on(const Commit& request);
  Done on(const Maintain& request);
  DenseRecord on(const ReadDense& request);
  Done on(const WriteDense& request);
  Rows on(const ReadRows& request);
  Done on(const WriteRows& request);
  Done on(const Add& request);
  Rows on(const ListKeys& request);

  void apply(const Gradients& gradients, const Update& update);
  /// Makes `sum_` that of the step's staged parts.
  void sum_up(Step step);
  /// Calls `use(table)`, locked if tables are.
  template <class Use>
  auto with_dense(std::size_t index, Use use);

  const Locking locking_;
  std::deque<DenseTable> dense_;
  std::deque<SparseTable> sparse_;

  std::mutex mutex_;  ///< of all below
  Status status_;
  std::int64_t created_at_turn_ = 0;
  std::set<std::int64_t> turns_;          ///< since then; they may come in any order
  std::map<std::int64_t, Stage> staged_;  ///< by micro-batch
  Stage sum_;
  SquaredNorm norm_;  ///< of `sum_`
};

}  // namespace troupe::tables
