#include "runtime/trainers/updates.hpp"

#include <cmath>

#include "runtime/control/step_runner.hpp"
#include "runtime/job/learning_rate.hpp"
#include "runtime/job/trainers.hpp"

namespace troupe::trainers {
namespace {

void add_copies(const Workshop& shop, tables::Maintain& chores) {
  const job::Copy& copy = shop.job.copy;
  const auto add = [&](const job::CopyLists& lists, const auto& specs, auto& pairs) {
    for (const std::size_t pair : job::copy_order(shop.job, lists))
      pairs.push_back({index_of(specs, lists.from[pair]), index_of(specs, lists.to[pair])});
  };
  add(copy.sparse, shop.inventory.sparse, chores.sparse);
  add(copy.dense, shop.inventory.dense, chores.dense);
  add(copy.tensors, shop.inventory.dense, chores.dense);
  chores.only_pushed = copy.only_pushed;
}

void add_shrinks(const Workshop& shop, job::ShrinkTime time, tables::Maintain& chores) {
  for (std::size_t table = 0; table < shop.inventory.sparse.size(); ++table) {
    if (options_of(shop.job, shop.inventory.sparse[table].name).shrink == time)
      chores.shrunk.push_back(table);
  }
}

std::optional<tables::Maintain> if_any(const Workshop& shop, tables::Maintain chores) {
  const bool is_empty = chores.dense.empty() && chores.sparse.empty() && chores.shrunk.empty();
  return is_empty || shop.job.train.infer ? std::nullopt : std::optional(std::move(chores));
}

}  // namespace

Vote with_norm(Vote vote, double gradient_norm) {
  return {vote.loss, vote.count, std::isfinite(vote.loss) && std::isfinite(gradient_norm),
          gradient_norm, vote.count};
}

tables::Update update_for(const Workshop& shop, const Vote& vote, Step step) {
  const double scale = 1 / control::gradient_divisor(shop.job.train, vote);
  const auto stride_of = [&](const tables::Rule& rule, double factor) {
    if (!rule.is_trained()) return tables::Stride{};
    const double rate =
        job::learning_rate(shop.job.optimizer, rule.options.lr, step, shop.timeline.last_step);
    return tables::Stride{static_cast<float>(scale * factor), static_cast<float>(rate)};
  };
  tables::Update update;
  for (const tables::DenseSpec& spec : shop.inventory.dense)
    update.dense.push_back(stride_of(spec.rule, 1));
  for (const tables::SparseSpec& spec : shop.inventory.sparse) {
    const bool scales = options_of(shop.job, spec.name).scale_by_batch;
    update.sparse.push_back(
        stride_of(spec.rule, scales ? static_cast<double>(shop.timeline.samples_of(step)) : 1));
  }
  return update;
}

std::optional<tables::Maintain> chores_after(const Workshop& shop, Step step) {
  tables::Maintain chores{closing_turn(step) - 1};
  if (step % shop.job.copy.every == 0) add_copies(shop, chores);
  if (shop.timeline.ends_epoch(step)) add_shrinks(shop, job::ShrinkTime::epoch, chores);
  return if_any(shop, std::move(chores));
}

std::optional<tables::Maintain> closing_chores(const Workshop& shop, Step step) {
  tables::Maintain chores{closing_turn(step)};
  // Out of lockstep, earlier steps may have been pushed after that step's own copy.
  if (step % shop.job.copy.every != 0 || !shop.job.train.is_in_lockstep()) add_copies(shop, chores);
  add_shrinks(shop, job::ShrinkTime::end, chores);
  return if_any(shop, std::move(chores));
}

}  // namespace troupe::trainers
