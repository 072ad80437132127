#include <cmath>

#include "runtime/job/learning_rate.hpp"
#include "runtime/job/trainers.hpp"
#include "runtime/tables/generations.hpp"
#include "runtime/training/trainers/table_context.hpp"
#include "runtime/worker/synchronous_trainer.hpp"

namespace troupe::training {
namespace {

void add_copies(const TableContext& context, tables::Maintain& maintenance) {
  const job::Copy& copy = context.job.copy;
  const auto add = [&](const job::CopyLists& lists, const auto& specs, auto& pairs) {
    for (const std::size_t pair : job::copy_order(context.job, lists))
      pairs.push_back({index_of(specs, lists.from[pair]), index_of(specs, lists.to[pair])});
  };
  add(copy.sparse, context.inventory.sparse, maintenance.sparse);
  add(copy.dense, context.inventory.dense, maintenance.dense);
  add(copy.tensors, context.inventory.dense, maintenance.dense);
  maintenance.only_pushed = copy.only_pushed;
}

void add_shrinks(const TableContext& context, job::ShrinkTime time, tables::Maintain& maintenance) {
  for (std::size_t table = 0; table < context.inventory.sparse.size(); ++table) {
    if (options_of(context.job, context.inventory.sparse[table].name).shrink == time)
      maintenance.shrunk.push_back(table);
  }
}

std::optional<tables::Maintain> if_any(const TableContext& context, tables::Maintain maintenance) {
  const bool is_empty =
      maintenance.dense.empty() && maintenance.sparse.empty() && maintenance.shrunk.empty();
  return is_empty || context.job.train.infer ? std::nullopt : std::optional(std::move(maintenance));
}

}  // namespace

Vote with_norm(Vote vote, double gradient_norm) {
  return {vote.loss, vote.count, std::isfinite(vote.loss) && std::isfinite(gradient_norm),
          gradient_norm};
}

std::optional<tables::Update> update_for(const TableContext& context, const Vote& vote, Step step) {
  if (!vote.finite || vote.count == 0 || context.job.train.infer) return std::nullopt;
  const double scale = 1 / worker::gradient_divisor(context.job.train, vote);
  const auto stride_of = [&](const tables::Rule& rule, double factor) {
    if (!rule.is_trained()) return tables::Stride{};
    const double rate = job::learning_rate(context.job.optimizer, rule.options.lr, step,
                                           context.timeline.last_step);
    return tables::Stride{static_cast<float>(scale * factor), static_cast<float>(rate)};
  };
  tables::Update update;
  for (const tables::DenseSpec& spec : context.inventory.dense)
    update.dense.push_back(stride_of(spec.rule, 1));
  for (const tables::SparseSpec& spec : context.inventory.sparse) {
    const bool scales = options_of(context.job, spec.name).scale_by_batch;
    update.sparse.push_back(
        stride_of(spec.rule, scales ? static_cast<double>(context.timeline.samples_of(step)) : 1));
  }
  return update;
}

std::optional<tables::Maintain> maintenance_after(const TableContext& context, Step step) {
  tables::Maintain maintenance{tables::closing_turn(step) - 1};
  if (step % context.job.copy.every == 0) add_copies(context, maintenance);
  if (context.timeline.ends_epoch(step)) add_shrinks(context, job::ShrinkTime::epoch, maintenance);
  return if_any(context, std::move(maintenance));
}

std::optional<tables::Maintain> final_maintenance(const TableContext& context, Step step) {
  tables::Maintain maintenance{tables::closing_turn(step)};
  // Out of lockstep, earlier steps may have been pushed after that step's own copy.
  if (step % context.job.copy.every != 0 || !context.job.train.is_in_lockstep())
    add_copies(context, maintenance);
  add_shrinks(context, job::ShrinkTime::end, maintenance);
  return if_any(context, std::move(maintenance));
}

}  // namespace troupe::training
