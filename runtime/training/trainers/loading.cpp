#include "runtime/checkpoint/table_files.hpp"
#include "runtime/training/state/initial_weights.hpp"
#include "runtime/training/state/stored_state.hpp"
#include "runtime/training/trainers/storage.hpp"

namespace troupe::training {
namespace {

class Loader {
 public:
  Loader(const Inventory& inventory, const worker::CheckpointFiles& folder, tables::Client& client)
      : inventory_(inventory), client_(client), stored_(folder) {}

  void load_dense(std::size_t table) {
    const tables::DenseSpec& spec = inventory_.dense[table];
    tables::DenseRecord record{floats_of(
        stored_.find(checkpoint::model_key(spec.name), spec.shape).to(inventory_.types[table]))};
    const auto key_of = [&](const std::string& slot) {
      return checkpoint::optimizer_key(slot, spec.name);
    };
    const std::vector<std::string> slots = spec.rule.slot_names();
    if (spec.rule.is_trained() &&
        stored_.contains(key_of(slots.empty() ? "step" : slots.front()))) {
      record.steps = stored_.find(key_of("step"), {}).item<double>();
      for (const std::string& slot : slots) {
        if (stored_.contains(key_of(slot)))
          std::ranges::copy(floats_of(stored_.find(key_of(slot), spec.shape).to(at::kFloat)),
                            std::back_inserter(record.state));
      }
      record.state.resize(spec.size * slots.size());  // AMSGrad's comes last, and may be new
    }
    client_.write_dense(table, spec, record);
  }

  /// A table that the checkpoint lacks, such as a new copy, stays empty.
  void load_sparse(std::size_t table) {
    const tables::SparseSpec& spec = inventory_.sparse[table];
    for (std::size_t server = 0; stored_.contains(checkpoint::table_key(spec.name, server, "keys"));
         ++server) {
      const auto key_of = [&](const std::string& column) {
        return checkpoint::table_key(spec.name, server, column);
      };
      const std::int64_t rows = c10::multiply_integers(stored_.raw(key_of("keys")).shape);
      const at::Tensor keys = stored_.find(key_of("keys"), {rows});
      if (keys.scalar_type() != at::kUInt64)
        throw stored_.error(quote(key_of("keys")) + " is not of 64-bit keys");
      const auto page = static_cast<std::int64_t>(tables::page_of(spec));
      for (std::int64_t first = 0; first < rows; first += page) {
        const std::int64_t count = std::min(page, rows - first);
        tables::Floats floats(count * spec.record_width());
        spec.rule.reset(floats);
        const at::Tensor records =
            view_of(floats.data(), {count, static_cast<std::int64_t>(spec.record_width())});
        for (const SavedColumn& column : columns_of(spec)) {
          if (column.name.starts_with("state/") && !stored_.contains(key_of(column.name))) continue;
          const at::Tensor stored = stored_.find(key_of(column.name), column.shape_for(rows));
          column.within(records).copy_(stored.narrow(0, first, count)).add_(column.base);
        }
        const auto* all = static_cast<const tables::Key*>(keys.const_data_ptr());
        client_.write_rows(table, spec, {all + first, all + first + count}, floats);
      }
    }
  }

 private:
  const Inventory& inventory_;
  tables::Client& client_;
  const StoredState stored_;
};

}  // namespace

void load_tables(const Materials& materials, const Inventory& inventory,
                 const worker::CheckpointFiles& checkpoint, tables::Client& client) {
  if (checkpoint.folder.empty()) {
    const InitialWeights initial(materials.job, materials.model);
    Declarations whole(materials.model);
    for (const models::Variable* variable : whole.state.variables()) {
      const std::size_t table = index_of(inventory.dense, variable->name);
      client.write_dense(table, inventory.dense[table],
                         {floats_of(initial.value_of(*variable).to(variable->type))});
    }
    return;
  }
  Loader loader(inventory, checkpoint, client);
  for (std::size_t table = 0; table < inventory.dense.size(); ++table) loader.load_dense(table);
  for (std::size_t table = 0; table < inventory.sparse.size(); ++table) loader.load_sparse(table);
}

}  // namespace troupe::training
