#pragma once

#include "runtime/training/optim/optimizer.hpp"
#include "runtime/training/trainers/model_copy.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::training {

/// Steps a copy's variables where they are, on its device. Their tables are only its store.
class LocalOptimizer {
 public:
  LocalOptimizer(const TableContext& context, ModelCopy& copy, tables::Client& client)
      : context_(context), copy_(copy), optimizer_(context.job.optimizer, copy.trained()) {
    for (const ModelCopy::Held& own : copy.held())
      trained_.push_back(copy.trained().index_of(own.variable->name));
    load(client);
  }

  /// Takes the values of the tables that the copy follows, and the optimizer's state.
  void load(tables::Client& client) {
    copy_.pull(client, copy_.followed());
    for (std::size_t place = 0; place < trained_.size(); ++place) {
      if (!trained_[place]) continue;
      const std::size_t table = copy_.held()[place].table;
      tables::DenseRecord record = client.read_dense(table, context_.inventory.dense[table]);
      record.state.push_back(static_cast<float>(record.steps));
      const float* next = record.state.data();
      for (const auto& [name, slot] : optimizer_.state_of(*trained_[place]))
        overwrite(slot, std::exchange(next, next + slot.numel()));
    }
    optimizer_.reread_state();
  }

  void store(tables::Client& client) const {
    if (context_.job.train.infer) return;
    for (std::size_t place = 0; place < trained_.size(); ++place) {
      const ModelCopy::Held& own = copy_.held()[place];
      if (!own.gradient.defined()) continue;
      tables::DenseRecord record{floats_of(own.variable->value)};
      if (trained_[place]) {
        for (const auto& [name, slot] : optimizer_.state_of(*trained_[place]))
          std::ranges::copy(floats_of(slot), std::back_inserter(record.state));
        record.steps = record.state.back();
        record.state.pop_back();
      }
      client.write_dense(own.table, context_.inventory.dense[own.table], record);
    }
    copy_.store_buffers(client);
  }

  /// With the copy's gradients. `used` goes by `ModelCopy::held`.
  void step(const Vote& vote, Step step, const std::vector<bool>& used) {
    std::vector<bool> stepped(copy_.trained().size());
    for (std::size_t place = 0; place < trained_.size(); ++place) {
      const ModelCopy::Held& own = copy_.held()[place];
      if (trained_[place]) {
        stepped[*trained_[place]] = used[place];
      } else if (used[place]) {  // data norm's sums, which are few
        tables::Floats sums = floats_of(own.variable->value);
        tables::step(context_.inventory.dense[own.table].rule, {}, sums,
                     floats_of(own.gradient).data(), nullptr);
        overwrite(own.variable->value, sums.data());
      }
    }
    optimizer_.step(worker::update_for(context_.job, vote, step, context_.timeline.last_step),
                    copy_.gradients(), stepped);
  }

 private:
  const TableContext& context_;
  ModelCopy& copy_;
  Optimizer optimizer_;
  std::vector<std::optional<std::size_t>>
      trained_;  ///< the optimizer's index, by `ModelCopy::held`
};

}  // namespace troupe::training
