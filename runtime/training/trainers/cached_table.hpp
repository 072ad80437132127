#pragma once

#include <absl/container/flat_hash_set.h>

#include "runtime/training/trainers/batch.hpp"

namespace troupe::training {

/// The rows of one table that a pass needs, divided over the workers' devices. All workers make
/// each call together, with bags that have a part for each of them. The formulas are those of
/// `tables::SparseTable`, in tensor operations.
class CachedTable {
 public:
  /// What one worker's batches of a pass ask for.
  class Demand {
   public:
    explicit Demand(std::size_t workers) : keys_(workers) {}
    void add(const Bags& bags);

   private:
    friend CachedTable;
    std::vector<absl::flat_hash_set<tables::Key>> keys_;  ///< by owner
    std::int64_t most_in_a_step_ = 1;                     ///< from one owner
  };

  CachedTable(const TableContext& context, std::size_t table, const Demand& demand,
              tables::Client& client);

  // A step. A worker with no samples gives no bags, and no rows.
  RowValues pull(const Bags* bags);
  /// Sends the rows to their owners, which sum them. Gives the norm of this worker's sums.
  double gather(const at::Tensor& pushed_rows);
  void apply(const tables::Stride& stride);

  /// Gives the servers the rows that have changed. It waits for no other worker.
  void write_back(tables::Client& client);

 private:
  /// Block r of what it gives is from worker r.
  at::Tensor exchange(const at::Tensor& blocks) const;

  const TableContext& context_;
  const std::size_t table_;
  const tables::SparseSpec& spec_;
  std::int64_t block_ = 0;  ///< rows from one worker to another in a step, padding included
  at::Tensor keys_;         ///< sorted, and with padding among them
  at::Tensor records_;
  at::Tensor has_changed_;

  // Of the step under way.
  at::Tensor positions_;  ///< of this worker's rows, in the blocks
  at::Tensor asked_;      ///< the keys in the blocks that it was sent
  at::Tensor places_;     ///< of those, in `records_`
  at::Tensor summed_places_;
  at::Tensor sums_;
};

}  // namespace troupe::training
