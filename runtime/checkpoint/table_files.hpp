#pragma once

// Sparse tables in a checkpoint. docs/tables.md describes their tensors.

#include <deque>
#include <iomanip>

#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "runtime/checkpoint/safetensors.hpp"

namespace troupe::checkpoint {

inline std::string table_key(const std::string& table, std::size_t server,
                             const std::string& column) {
  return concat("table/", table, '/', std::setfill('0'), std::setw(5), server, '/', column);
}

/// The sparse tables of a checkpoint. Its files are mapped, so they need not fit in memory.
class StoredTables {
 public:
  using Parts = std::map<std::string, RawTensors>;  ///< each one's tensors, by column

  explicit StoredTables(const os::Path& folder) {
    constexpr std::string_view prefix = "table/";
    for (const CheckpointPart& part : read_manifest(folder).parts) {
      for (const auto& [key, tensor] : parts_.emplace_back(folder / part.file).tensors()) {
        if (!key.starts_with(prefix)) continue;
        std::istringstream words(key.substr(prefix.size()));
        std::string table;
        std::string server;
        std::string column;
        std::getline(std::getline(std::getline(words, table, '/'), server, '/'), column);
        // The first two become the names of files.
        if (table.empty() || table.starts_with('.') || column.empty()) {
          throw Damage(concat(printable((folder / part.file).string()), ": ", quote(key),
                              " names no table"));
        }
        tables_[table][server][column] = tensor;
      }
    }
  }

  const std::map<std::string, Parts>& by_name() const { return tables_; }

  /// The files that are published, by their paths: a folder for each table, and in it a file for
  /// each server. They lack what only training needs.
  std::map<os::Path, RawTensors> files() const {
    std::map<os::Path, RawTensors> files;
    for (const auto& [name, servers] : tables_) {
      for (auto [server, columns] : servers) {
        std::erase_if(columns, [](const auto& one) {
          return one.first == "unseen" || one.first.starts_with("state/");
        });
        files[os::Path(name) / concat("part-", server, ".safetensors")] = std::move(columns);
      }
    }
    return files;
  }

  /// Makes `folder`, with those files, synced.
  void publish_in(const os::Path& folder) const {
    for (const auto& [path, columns] : files()) {
      std::filesystem::create_directories(folder / path.parent_path());
      write_safetensors(folder / path, columns);
      os::sync_folder(folder / path.parent_path());
    }
  }

 private:
  std::deque<SafetensorsFile> parts_;
  std::map<std::string, Parts> tables_;
};

}  // namespace troupe::checkpoint
