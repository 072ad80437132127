// The keys of the trainers that keep their state in tables.

#include "runtime/job/schema_parts.hpp"

namespace troupe::job {

using namespace schema;

std::vector<Key> keys_of(Table& table, const std::string& prefix) {
  return {
      {prefix + "optimizer", identity, choice(table.optimizer, {"auto", "sgd", "adagrad", "adam"})},
      {prefix + "lr", tunable, &table.lr},
      {prefix + "eps", tunable, &table.eps, positive},
      {prefix + "betas", tunable, &table.betas, fraction},
      {prefix + "initial_accumulator_value", tunable, &table.initial_accumulator_value},
      {prefix + "initial_range", identity, &table.initial_range, {0, 1e6}},
      {prefix + "cvm", identity, choice(table.cvm, {"count", "features", "off"})},
      {prefix + "scale_by_batch", tunable, &table.scale_by_batch},
      {prefix + "record_slot", tunable, &table.record_slot},
      {prefix + "vector_threshold", tunable, &table.vector_threshold},
      {prefix + "shrink", tunable, choice(table.shrink, {"never", "epoch", "end"})},
      {prefix + "shrink_decay", tunable, &table.shrink_decay, {0, 1}},
      {prefix + "shrink_score", tunable, &table.shrink_score},
      {prefix + "shrink_unseen", tunable, &table.shrink_unseen, {1, 250}},
  };
}

std::vector<Key> keys_of(Stage& stage, const std::string& prefix) {
  return {{prefix + "workers", placement, &stage.workers, worker_count},
          {prefix + "device", placement, &stage.device}};
}

std::vector<Key> schema::table_keys(Job& job) {
  const Condition tables = unless_trainer_is({Trainer::collective});
  const Condition offloads{"train.trainer", {"offload"}};
  std::vector<Key> keys;
  for (auto& [name, table] : job.tables) append(keys, keys_of(table, "tables." + name + '.'));

  InstanceWeights& weights = job.instance_weights;
  Copy& copy = job.copy;
  append(keys, {
                   {"instance_weights.slot", tunable, Word{&weights.slot}},
                   {"instance_weights.threshold", tunable, &weights.threshold, positive},
                   {"instance_weights.ratio", tunable, &weights.ratio},
                   {"copy.every", tunable, &copy.every, step_count},
                   {"copy.sparse_from", tunable, &copy.sparse.from},
                   {"copy.sparse_to", tunable, &copy.sparse.to},
                   {"copy.only_pushed", tunable, &copy.only_pushed},
                   {"copy.dense_from", tunable, &copy.dense.from},
                   {"copy.dense_to", tunable, &copy.dense.to},
                   {"copy.pull", tunable, &copy.pull},
                   {"copy.tensors_from", tunable, &copy.tensors.from},
                   {"copy.tensors_to", tunable, &copy.tensors.to},
                   {"copy.after", tunable, &copy.after},
               });
  for (Key& key : keys) key.only_with = tables;

  append(keys, {
                   {"offload.layers", placement, Words{&job.offload.layers}, any, offloads},
                   {"offload.send", identity, &job.offload.send, any, offloads},
                   {"offload.receive", identity, &job.offload.receive, any, offloads},
                   {"offload.device", placement, &job.offload.device, any, offloads},
               });
  return keys;
}

}  // namespace troupe::job
