#include "runtime/tables/store.hpp"

#include <algorithm>

#include "messages/errors.hpp"

namespace troupe::tables {
namespace {

void check_size(const Floats& given, const Floats& own) {
  ensure(given.size() == own.size(), "dense values are of their table's size");
}

}  // namespace

Reply Store::handle(const Request& request) {
  return std::visit([this](const auto& one) { return Reply(on(one)); }, request);
}

template <class Use>
auto Store::with_dense(std::size_t index, Use use) {
  DenseTable& table = dense_.at(index);
  std::unique_lock lock(table.mutex, std::defer_lock);
  if (locking_ == Locking::by_table) lock.lock();
  return use(table);
}

Status Store::on(const Inspect& /*request*/) {
  const std::scoped_lock lock(mutex_);
  Status status = status_;
  for (const SparseTable& table : sparse_) status.rows.push_back(table.size());
  return status;
}

Done Store::on(const Create& request) {
  status_ = {false, request.stamp, {request.step}};
  created_at_turn_ = request.turn;
  turns_.clear();
  dense_.clear();
  sparse_.clear();
  for (const DenseSpec& spec : request.catalogue.dense) {
    DenseTable& table = dense_.emplace_back();
    table.rule = spec.rule;
    table.record.values.resize(spec.part_on(request.stamp.server, request.stamp.servers).size());
    table.record.state.resize(table.record.values.size() * spec.rule.slots());
    spec.rule.reset(table.record.state);
  }
  for (const SparseSpec& spec : request.catalogue.sparse) sparse_.emplace_back(spec);
  return {};
}

Done Store::on(const Seal& /*request*/) {
  const std::scoped_lock lock(mutex_);
  status_.is_whole = true;
  staged_.clear();
  sum_ = {};
  return {};
}

Pulled Store::on(const Pull& request) {
  Pulled pulled;
  for (const std::size_t index : request.dense) {
    pulled.dense.push_back(
        with_dense(index, [](const DenseTable& table) { return table.record.values; }));
  }
  for (const Rows& rows : request.sparse)
    pulled.sparse.push_back(sparse_.at(rows.table).pull(rows.keys));
  return pulled;
}

Done Store::on(const Push& request) {
  apply(request.gradients, request.update);
  return {};
}

void Store::apply(const Gradients& gradients, const Update& update) {
  for (const DenseValues& gradient : gradients.dense) {
    Stride stride = update.dense.at(gradient.table);
    with_dense(gradient.table, [&](DenseTable& table) {
      DenseRecord& own = table.record;
      check_size(gradient.values, own.values);
      stride.number = ++own.steps;
      step(table.rule, stride, own.values, gradient.values.data(), own.state.data());
    });
  }
  for (const Rows& rows : gradients.sparse)
    sparse_.at(rows.table).push(rows, update.sparse.at(rows.table));
}

Done Store::on(const Stage& request) {
  const std::scoped_lock lock(mutex_);
  staged_[request.micro_batch] = request;
  return {};
}

void Store::sum_up(Step step) {
  if (sum_.step == step) return;
  sum_ = {step};
  // In their own order, so that the sum depends neither on who sent them nor on who came first.
  for (const auto& [micro_batch, part] : staged_) {
    if (part.step == step) merge(sum_.gradients, part.gradients);
  }
  norm_ = {};
  for (const auto& [table, values] : sum_.gradients.dense) {
    if (!dense_.at(table).rule.is_trained()) continue;
    for (const double value : values) norm_.value += value * value;
  }
  for (const auto& [table, keys, values] : sum_.gradients.sparse) {
    const std::size_t width = sparse_.at(table).spec().push_width();
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (at % width >= push_head) norm_.value += double{values[at]} * values[at];
    }
  }
}

SquaredNorm Store::on(const Measure& request) {
  const std::scoped_lock lock(mutex_);
  sum_up(request.step);
  return norm_;
}

Done Store::on(const Commit& request) {
  const std::scoped_lock lock(mutex_);
  if (request.step <= status_.last_commit.step) return {};
  sum_up(request.step);
  if (request.update) apply(sum_.gradients, *request.update);
  status_.last_commit = request;
  return {};
}

Done Store::on(const Maintain& request) {
  const std::scoped_lock lock(mutex_);
  if (request.turn <= created_at_turn_ || !turns_.insert(request.turn).second) return {};
  for (const auto& [from, to] : request.dense) on(WriteDense{to, {on(ReadDense{from}).values}});
  for (auto pair = request.sparse.begin(); pair != request.sparse.end(); ++pair) {
    sparse_.at(pair->to).copy_from(sparse_.at(pair->from), request.only_pushed);
    const auto has_same_source = [&](const TablePair& later) { return later.from == pair->from; };
    if (std::none_of(pair + 1, request.sparse.end(), has_same_source))
      sparse_[pair->from].forget_changes();
  }
  for (const std::size_t table : request.shrunk) sparse_.at(table).shrink();
  return {};
}

DenseRecord Store::on(const ReadDense& request) {
  return with_dense(request.table, [](const DenseTable& table) { return table.record; });
}

Done Store::on(const WriteDense& request) {
  with_dense(request.table, [&](DenseTable& table) {
    const DenseRecord& given = request.record;
    check_size(given.values, table.record.values);
    if (given.state.empty()) {
      table.record.values = given.values;
      table.record.steps = std::max(table.record.steps, given.steps);
    } else {
      check_size(given.state, table.record.state);
      table.record = given;
    }
  });
  return {};
}

Rows Store::on(const ReadRows& request) {
  return {request.rows.table, {}, sparse_.at(request.rows.table).read(request.rows.keys)};
}

Done Store::on(const WriteRows& request) {
  sparse_.at(request.rows.table).write(request.rows.keys, request.rows.values);
  return {};
}

Done Store::on(const Add& request) {
  for (const DenseValues& change : request.changes.dense) {
    with_dense(change.table, [&](DenseTable& table) {
      Floats& values = table.record.values;
      check_size(change.values, values);
      std::ranges::transform(values, change.values, values.begin(), std::plus());
    });
  }
  for (const Rows& rows : request.changes.sparse) sparse_.at(rows.table).add(rows);
  return {};
}

Rows Store::on(const ListKeys& request) {
  return {request.table, sparse_.at(request.table).keys_in(request.stripe)};
}

}  // namespace troupe::tables
