#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "runtime/tables/client.hpp"
#include "runtime/tables/store.hpp"

namespace troupe::tables {

struct GeoOptions {
  std::int64_t workers = 1;
  std::int64_t pushes = 1;         ///< between exchanges
  std::int64_t most_rows = 0;      ///< of a table; past that, it starts afresh after an exchange
  std::vector<std::size_t> dense;  ///< the tables that are exchanged
};

/// A worker's own copy of the tables, which it trains alone. It answers as a server does, and gets
/// each row from the servers when it is first asked for. Any thread may make any call.
///
/// With `old` what the servers last had, an exchange sends them (w - old) / workers, and adds to w
/// what the other workers have changed there.
class GeoCache {
 public:
  GeoCache(Catalogue catalogue, Client servers, GeoOptions options);

  Reply handle(const Request& request);
  void exchange();

 private:
  struct Origins {
    absl::flat_hash_map<Key, std::size_t> places;
    Floats rows;  ///< laid out as pushed ones
    absl::flat_hash_set<Key> pushed;
  };

  /// Makes the copy anew, with the dense tables of `source` and no rows.
  void start_from(Client& source);
  void fetch_missing(const Rows& rows);
  /// The values of those tables and keys in `source`.
  Gradients values_in(Client& source, Gradients wanted) const;
  void exchange_locked();

  const Catalogue catalogue_;
  const GeoOptions options_;
  std::mutex mutex_;
  Client servers_;
  Store server_;
  Client own_{[this](const Request& request) { return server_.handle(request); }};
  std::vector<Floats> old_dense_;
  std::vector<Origins> old_sparse_;
  std::int64_t pushes_ = 0;  ///< since the last exchange
};

}  // namespace troupe::tables
