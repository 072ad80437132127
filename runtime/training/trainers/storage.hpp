#pragma once

// Tables to and from checkpoints. The dense ones have the names that the trainer `collective` gives
// its state. docs/tables.md describes the sparse ones.

#include "runtime/tables/client.hpp"
#include "runtime/training/materials.hpp"
#include "runtime/training/trainers/inventory.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::training {

/// Fills new tables from a checkpoint, however many servers wrote it, or with none gives them their
/// first values. Optimizer state that it lacks starts afresh. Throws `InputError` if it does not
/// fit.
void load_tables(const Materials& materials, const Inventory& inventory,
                 const worker::CheckpointFiles& checkpoint, tables::Client& client);

/// Rank 0 saves the dense tables, and the servers are dealt to the ranks.
struct SavingShare {
  Step step = 0;
  int rank = 0;
  int ranks = 1;
  std::size_t servers = 1;
};

/// It reads the tables only when it is written, so they must rest until then. Null for a rank that
/// has nothing to save.
std::unique_ptr<worker::Snapshot> snapshot_of(Inventory inventory, const SavingShare& share,
                                              std::function<tables::Client()> open_tables);

/// A tensor of a saved sparse table that is a run of floats in each record.
struct SavedColumn {
  std::string name;
  std::size_t offset = 0;
  std::optional<std::int64_t> width;  ///< none for a number
  at::ScalarType type = at::kFloat;
  float base = 0;  ///< what the record has where the tensor has 0

  std::vector<std::int64_t> shape_for(std::int64_t rows) const;
  /// Its part of a matrix of records.
  at::Tensor within(const at::Tensor& records) const;
};

std::vector<SavedColumn> columns_of(const tables::SparseSpec& spec);

}  // namespace troupe::training
