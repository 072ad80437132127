#include "runtime/trainers/resident.hpp"

#include "runtime/control/step_runner.hpp"
#include "runtime/job/learning_rate.hpp"

namespace troupe::trainers {

Resident::Resident(const Workshop& shop, Lane& lane, tables::Client& client)
    : shop_(shop), lane_(lane), optimizer_(shop.job.optimizer, lane.weights(), lane.gradients()) {
  for (const Lane::Held& own : lane.held())
    trained_.push_back(lane.weights().index_of(own.variable->name));
  load(client);
}

void Resident::load(tables::Client& client) {
  lane_.pull(client, lane_.followed());
  for (std::size_t place = 0; place < trained_.size(); ++place) {
    if (!trained_[place]) continue;
    const std::size_t table = lane_.held()[place].table;
    tables::DenseRecord record = client.read_dense(table, shop_.inventory.dense[table]);
    record.state.push_back(static_cast<float>(record.steps));
    const float* next = record.state.data();
    for (const auto& [name, slot] : optimizer_.state_of(*trained_[place]))
      overwrite(slot, std::exchange(next, next + slot.numel()));
  }
  optimizer_.reread_state();
}

void Resident::store(tables::Client& client) const {
  if (shop_.job.train.infer) return;
  for (std::size_t place = 0; place < trained_.size(); ++place) {
    const Lane::Held& own = lane_.held()[place];
    if (!own.gradient.defined()) continue;
    tables::DenseRecord record{floats_of(own.variable->value)};
    if (trained_[place]) {
      for (const auto& [name, slot] : optimizer_.state_of(*trained_[place]))
        std::ranges::copy(floats_of(slot), std::back_inserter(record.state));
      record.steps = record.state.back();
      record.state.pop_back();
    }
    client.write_dense(own.table, shop_.inventory.dense[own.table], record);
  }
  lane_.store_buffers(client);
}

void Resident::step(const Vote& vote, Step step, const std::vector<bool>& used) {
  const job::Optimizer& settings = shop_.job.optimizer;
  engine::Update update{control::gradient_divisor(shop_.job.train, vote)};
  for (std::size_t group = 0; group <= settings.groups.size(); ++group) {
    update.learning_rates.push_back(job::learning_rate(
        settings, job::options_of(settings, group).lr, step, shop_.timeline.last_step));
  }
  std::vector<bool> stepped(lane_.weights().trained().size());
  for (std::size_t place = 0; place < trained_.size(); ++place) {
    const Lane::Held& own = lane_.held()[place];
    if (trained_[place]) {
      stepped[*trained_[place]] = used[place];
    } else if (used[place]) {  // data norm's sums, which are few
      tables::Floats sums = floats_of(own.variable->value);
      tables::step(shop_.inventory.dense[own.table].rule, {}, sums, floats_of(own.gradient).data(),
                   nullptr);
      overwrite(own.variable->value, sums.data());
    }
  }
  optimizer_.step(update, stepped);
}

}  // namespace troupe::trainers
