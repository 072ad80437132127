#include <ATen/TensorOperators.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/util/ScopeExit.h>

#include "runtime/checkpoint/table_files.hpp"
#include "runtime/training/state/stored_state.hpp"
#include "runtime/training/trainers/storage.hpp"

namespace troupe::training {
namespace {

/// A tensor that grows on the disk, as a server's rows need not fit in a worker's memory.
class Spool {
 public:
  explicit Spool(os::Path path)
      : path_(std::move(path)), file_(path_, os::OutputFile::Mode::truncate) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool() {
    std::error_code ignored;
    std::filesystem::remove(path_, ignored);
  }

  void append(const at::Tensor& rows) {
    const at::Tensor whole = rows.contiguous();
    file_.write(std::span(static_cast<const std::byte*>(whole.const_data_ptr()), whole.nbytes()));
  }

  at::Tensor map(at::IntArrayRef shape, at::ScalarType type) {
    return view_of(mapped_.emplace(path_).bytes().data(), shape, type);
  }

 private:
  os::Path path_;
  os::OutputFile file_;
  std::optional<os::MappedFile> mapped_;
};

/// One rank's file, which is gathered from the servers as it is written.
class TableSnapshot : public worker::Snapshot {
 public:
  TableSnapshot(Inventory inventory, const SavingShare& share,
                std::function<tables::Client()> open_tables)
      : inventory_(std::move(inventory)), share_(share), open_tables_(std::move(open_tables)) {}

  CheckpointPart write(const std::filesystem::path& folder) override {
    const auto end = c10::make_scope_exit([this] { spools_.clear(); });  // they lie in the folder
    client_ = open_tables_();
    // For a moment after a recovery, if the workers that committed those steps were all lost.
    if (const Step step = client_->ask(0, tables::Inspect{}).last_commit.step; step > share_.step)
      throw std::runtime_error(concat("the servers are already at step ", step));
    std::filesystem::create_directories(folder);
    file_ = folder / checkpoint::part_name(share_.rank);
    for (std::size_t table = 0; share_.rank == 0 && table < inventory_.dense.size(); ++table)
      add_dense(table);
    for (std::size_t server = share_.rank; server < share_.servers; server += share_.ranks) {
      for (std::size_t table = 0; table < inventory_.sparse.size(); ++table)
        add_sparse(table, server);
    }
    return write_part(file_, tensors_);
  }

 private:
  void add_dense(std::size_t table) {
    const tables::DenseSpec& spec = inventory_.dense[table];
    const tables::DenseRecord& record = records_.emplace_back(client_->read_dense(table, spec));
    const std::string key = checkpoint::model_key(spec.name);
    tensors_[key] = view_of(record.values.data(), spec.shape, inventory_.types[table]);
    for (const std::string& alias : inventory_.aliases[table])
      tensors_[checkpoint::model_key(alias)] = tensors_[key];
    if (!spec.rule.is_trained()) return;
    require_finite(key, tensors_[key]);
    const float* state = record.state.data();
    for (const std::string& slot : spec.rule.slot_names())
      tensors_[checkpoint::optimizer_key(slot, spec.name)] =
          view_of(std::exchange(state, state + spec.size), spec.shape);
    tensors_[checkpoint::optimizer_key("step", spec.name)] =
        at::scalar_tensor(record.steps, at::kFloat);
  }

  void add_sparse(std::size_t table, std::size_t server) {
    const tables::SparseSpec& spec = inventory_.sparse[table];
    const std::vector<SavedColumn> columns = columns_of(spec);
    const std::size_t first = spools_.size();
    while (spools_.size() <= first + columns.size())
      spools_.emplace_back(concat(file_.string(), '.', spools_.size()));
    std::int64_t rows = 0;
    for (std::size_t stripe = 0; stripe < tables::stripe_count; ++stripe) {
      const tables::Keys keys = client_->ask(server, tables::ListKeys{table, stripe}).keys;
      rows += std::ssize(keys);
      spools_.back().append(view_of(keys.data(), {std::ssize(keys)}, at::kLong));
      for (std::size_t at = 0; at < keys.size(); at += tables::page_of(spec)) {
        const std::span page =
            std::span(keys).subspan(at, std::min(tables::page_of(spec), keys.size() - at));
        const tables::Floats floats = client_->read_rows(table, spec, page);
        const at::Tensor records = view_of(
            floats.data(), {std::ssize(page), static_cast<std::int64_t>(spec.record_width())});
        require_finite("table/" + spec.name, records);
        for (std::size_t index = 0; index < columns.size(); ++index) {
          const SavedColumn& column = columns[index];
          spools_[first + index].append((column.within(records) - column.base).to(column.type));
        }
      }
    }
    tensors_[checkpoint::table_key(spec.name, server, "keys")] =
        spools_.back().map({rows}, at::kUInt64);
    for (std::size_t index = 0; index < columns.size(); ++index) {
      const SavedColumn& column = columns[index];
      tensors_[checkpoint::table_key(spec.name, server, column.name)] =
          spools_[first + index].map(column.shape_for(rows), column.type);
    }
  }

  const Inventory inventory_;
  const SavingShare share_;
  const std::function<tables::Client()> open_tables_;
  std::optional<tables::Client> client_;
  os::Path file_;
  std::deque<tables::DenseRecord> records_;
  std::deque<Spool> spools_;
  checkpoint::TensorMap tensors_;  ///< on the memory of those two
};

}  // namespace

std::unique_ptr<worker::Snapshot> snapshot_of(Inventory inventory, const SavingShare& share,
                                              std::function<tables::Client()> open_tables) {
  if (share.rank > 0 &&
      (inventory.sparse.empty() || std::cmp_greater_equal(share.rank, share.servers)))
    return nullptr;
  return std::make_unique<TableSnapshot>(std::move(inventory), share, std::move(open_tables));
}

std::vector<std::int64_t> SavedColumn::shape_for(std::int64_t rows) const {
  return width ? std::vector{rows, *width} : std::vector{rows};
}

at::Tensor SavedColumn::within(const at::Tensor& records) const {
  const auto start = static_cast<std::int64_t>(offset);
  return width ? records.narrow(1, start, *width) : records.select(1, start);
}

std::vector<SavedColumn> columns_of(const tables::SparseSpec& spec) {
  const auto width = static_cast<std::int64_t>(spec.width);
  std::vector<SavedColumn> columns = {
      {"rows", tables::record_head, width},
      {"has_vector", tables::form, {}, at::kBool, tables::counts_only},
      {"shows", tables::shows},
      {"clicks", tables::clicks},
      {"slots", tables::slot, {}, at::kShort},
      {"unseen", tables::unseen, {}, at::kByte}};
  std::size_t offset = tables::record_head + spec.width;
  for (const std::string& slot : spec.rule.slot_names())
    columns.push_back({"state/" + slot, std::exchange(offset, offset + spec.width), width});
  if (spec.counts_steps()) columns.push_back({"state/step", offset});
  return columns;
}

}  // namespace troupe::training
