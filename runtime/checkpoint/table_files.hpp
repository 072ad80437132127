#pragma once

// Sparse tables in a checkpoint. docs/tables.md describes their tensors.

#include <deque>

#include "runtime/checkpoint/safetensors.hpp"

namespace troupe::checkpoint {

std::string table_key(const std::string& table, std::size_t server, const std::string& column);

/// The sparse tables of a checkpoint. Its files are mapped, so they need not fit in memory.
class StoredTables {
 public:
  using Parts = std::map<std::string, RawTensors>;  ///< each one's tensors, by column

  explicit StoredTables(const os::Path& folder);

  const std::map<std::string, Parts>& by_name() const { return tables_; }

  /// The files that are published, by their paths: a folder for each table, and in it a file for
  /// each server. They lack what only training needs.
  std::map<os::Path, RawTensors> files() const;
  /// Makes `folder`, with those files, synced.
  void publish_in(const os::Path& folder) const;

 private:
  std::deque<SafetensorsFile> parts_;
  std::map<std::string, Parts> tables_;
};

}  // namespace troupe::checkpoint
