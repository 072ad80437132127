#include "runtime/tables/geo_cache.hpp"

#include <algorithm>

namespace troupe::tables {
namespace {

/// The counts, the slot and the vector of each record.
Floats as_pushed(const SparseSpec& spec, const Floats& records) {
  Floats rows;
  for (std::size_t at = 0; at < records.size(); at += spec.record_width()) {
    const float* record = &records[at];
    rows.insert(rows.end(), record, record + push_head);
    rows.insert(rows.end(), record + record_head, record + record_head + spec.width);
  }
  return rows;
}

}  // namespace

GeoCache::GeoCache(Catalogue catalogue, Client servers, GeoOptions options)
    : catalogue_(std::move(catalogue)), options_(std::move(options)), servers_(std::move(servers)) {
  start_from(servers_);
  for (std::size_t table = 0; table < catalogue_.dense.size(); ++table)
    old_dense_.push_back(own_.ask(0, ReadDense{table}).values);
}

void GeoCache::start_from(Client& source) {
  std::vector<DenseRecord> records;
  records.reserve(catalogue_.dense.size());
  for (const DenseSpec& spec : catalogue_.dense)
    records.push_back(source.read_dense(records.size(), spec));
  own_.ask(0, Create{catalogue_});
  for (std::size_t table = 0; table < records.size(); ++table)
    own_.ask(0, WriteDense{table, std::move(records[table])});
  old_sparse_.assign(catalogue_.sparse.size(), {});
}

Reply GeoCache::handle(const Request& request) {
  const std::scoped_lock lock(mutex_);
  if (const auto* chore = std::get_if<Maintain>(&request)) {
    exchange_locked();
    servers_.ask_all(*chore);
    return Done{};
  }
  if (const auto* pull = std::get_if<Pull>(&request)) {
    for (const Rows& rows : pull->sparse) fetch_missing(rows);
  }
  const auto* push = std::get_if<Push>(&request);
  if (!push) return server_.handle(request);
  for (const Rows& rows : push->gradients.sparse) {
    fetch_missing(rows);  // which another thread may have dropped since the pull
    old_sparse_[rows.table].pushed.insert(rows.keys.begin(), rows.keys.end());
  }
  server_.handle(request);
  if (++pushes_ >= options_.pushes) exchange_locked();
  return Done{};
}

void GeoCache::fetch_missing(const Rows& rows) {
  Origins& old = old_sparse_.at(rows.table);
  Keys missing;
  for (const Key key : rows.keys) {
    if (old.places.try_emplace(key, old.places.size()).second) missing.push_back(key);
  }
  const SparseSpec& spec = catalogue_.sparse[rows.table];
  const Floats records = servers_.read_rows(rows.table, spec, missing);
  own_.write_rows(rows.table, spec, missing, records);
  std::ranges::copy(as_pushed(spec, records), std::back_inserter(old.rows));
}

Gradients GeoCache::values_in(Client& source, Gradients wanted) const {
  for (auto& [table, values] : wanted.dense)
    values = source.read_dense(table, catalogue_.dense[table]).values;
  for (auto& [table, keys, values] : wanted.sparse) {
    const SparseSpec& spec = catalogue_.sparse[table];
    values = as_pushed(spec, source.read_rows(table, spec, keys));
  }
  return wanted;
}

void GeoCache::exchange() {
  const std::scoped_lock lock(mutex_);
  exchange_locked();
}

void GeoCache::exchange_locked() {
  if (std::exchange(pushes_, 0) == 0) return;
  Gradients wanted;
  for (const std::size_t table : options_.dense) wanted.dense.push_back({table});
  for (Origins& old : old_sparse_) {
    wanted.sparse.push_back({wanted.sparse.size(), {old.pushed.begin(), old.pushed.end()}});
    old.pushed.clear();
  }
  // Turns each value into that share of its distance from the old one, and moves the old one by it.
  // Counts always go whole, as each was counted by one worker.
  const auto take_changes = [&](Gradients values, float share) {
    const auto take = [](float& value, float& old, float part) {
      old += value = (value - old) * part;
    };
    for (auto& [table, dense] : values.dense) {
      for (std::size_t at = 0; at < dense.size(); ++at)
        take(dense[at], old_dense_[table][at], share);
    }
    for (auto& [table, keys, rows] : values.sparse) {
      const std::size_t width = catalogue_.sparse[table].push_width();
      Origins& origins = old_sparse_[table];
      for (std::size_t row = 0; row < keys.size(); ++row) {
        float* old = &origins.rows[origins.places.at(keys[row]) * width];
        for (std::size_t at = 0; at < width; ++at) {
          if (at != slot) take(rows[row * width + at], old[at], at < push_head ? 1 : share);
        }
      }
    }
    return values;
  };

  std::vector<Gradients> sent = servers_.spread(
      take_changes(values_in(own_, wanted), 1 / static_cast<float>(options_.workers)), catalogue_);
  servers_.ask_each([&](std::size_t server) { return Add{std::move(sent[server])}; });
  own_.ask(0, Add{take_changes(values_in(servers_, wanted), 1)});

  const auto is_full = [&](const Origins& old) {
    return std::ssize(old.places) > options_.most_rows;
  };
  if (std::ranges::any_of(old_sparse_, is_full)) start_from(own_);
}

}  // namespace troupe::tables
