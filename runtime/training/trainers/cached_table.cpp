#include "runtime/training/trainers/cached_table.hpp"

#include <numeric>

#include <ATen/ATen.h>

#include "runtime/comm/tensors/buffer.hpp"

namespace troupe::training {
namespace {

constexpr std::int64_t record_head = tables::record_head;

/// The keys of each owner in a block of its own, which padding fills up.
template <class KeysOf>
at::Tensor blocks_of(int owners, std::int64_t block, KeysOf keys_of) {
  at::Tensor blocks = at::zeros({owners * block}, at::kLong);
  for (int owner = 0; owner < owners; ++owner)
    std::ranges::copy(keys_of(owner), blocks.data_ptr<std::int64_t>() + owner * block);
  return blocks;
}

std::span<const tables::Key> keys_in(const at::Tensor& on_host) {
  return {static_cast<const tables::Key*>(on_host.const_data_ptr()),
          static_cast<std::size_t>(on_host.numel())};
}

/// `bodies` has a vector and its optimizer's state in each row.
void step_rows(const tables::SparseSpec& spec, float rate, const at::Tensor& bodies,
               const at::Tensor& gradients) {
  const job::OptimizerOptions& with = spec.rule.options;
  const std::vector<at::Tensor> parts = bodies.split(static_cast<std::int64_t>(spec.width), 1);
  const at::Tensor& vectors = parts[0];
  if (spec.rule.method == tables::Method::sgd) {
    vectors.add_(gradients, -rate);
  } else if (spec.rule.method == tables::Method::adagrad) {
    vectors.addcdiv_(gradients, parts[1].addcmul_(gradients, gradients).sqrt() + with.eps, -rate);
  } else {
    const at::Tensor steps = parts[3].add_(1).to(at::kDouble);
    const auto unbiased = [&](const at::Tensor& moment, double beta) {
      return moment / (1 - at::pow(beta, steps)).to(at::kFloat);
    };
    const at::Tensor first = unbiased(parts[1].lerp_(gradients, 1 - with.betas[0]), with.betas[0]);
    const at::Tensor second =
        unbiased(parts[2].lerp_(gradients.square(), 1 - with.betas[1]), with.betas[1]);
    vectors.addcdiv_(first, second.sqrt() + with.eps, -rate);
  }
}

}  // namespace

void CachedTable::Demand::add(const Bags& bags) {
  for (std::size_t owner = 0; owner < keys_.size(); ++owner) {
    const std::span keys = bags.keys_of(owner);
    keys_[owner].insert(keys.begin(), keys.end());
    most_in_a_step_ = std::max(most_in_a_step_, std::ssize(keys));
  }
}

CachedTable::CachedTable(const TableContext& context, std::size_t table, const Demand& demand,
                         tables::Client& client)
    : context_(context), table_(table), spec_(context.inventory.sparse[table]) {
  std::int64_t most_keys = 0;
  for (const auto& keys : demand.keys_) most_keys = std::max(most_keys, std::ssize(keys));
  const at::Tensor sizes =
      at::tensor({demand.most_in_a_step_, most_keys + 1}, at::kLong).to(context.device);
  comm::Group& workers = context.groups.job();
  workers.all_reduce(comm::buffer_of(sizes), comm::Reduction::max).wait();
  block_ = sizes[0].item<std::int64_t>();

  const at::Tensor wanted = blocks_of(
      workers.size(),
      sizes[1].item<std::int64_t>(), [&](int owner) -> const auto& { return demand.keys_[owner]; });
  keys_ = std::get<0>(at::unique_consecutive(exchange(wanted.to(context.device)).msort()));
  const tables::Floats records = client.read_rows(table, spec_, keys_in(keys_.cpu()));
  records_ =
      at::empty({keys_.numel(), static_cast<std::int64_t>(spec_.record_width())}, context.device);
  overwrite(records_, records.data());
  has_changed_ = at::zeros_like(keys_, at::kBool);
}

at::Tensor CachedTable::exchange(const at::Tensor& blocks) const {
  at::Tensor received = at::empty_like(blocks);
  context_.groups.job().all_to_all(comm::buffer_of(blocks), comm::buffer_of(received)).wait();
  return received;
}

RowValues CachedTable::pull(const Bags* bags) {
  const int workers = context_.groups.job().size();
  const auto keys_of = [&](int owner) {
    return bags ? bags->keys_of(owner) : std::span<const tables::Key>();
  };
  const at::Tensor wanted = blocks_of(workers, block_, keys_of);
  positions_ = wanted.nonzero().flatten().to(context_.device);
  asked_ = exchange(wanted.to(context_.device));
  // After an aborted exchange the keys are garbage, and must still lead to rows.
  places_ = at::searchsorted(keys_, asked_).clamp_max_(keys_.numel() - 1);

  const auto width = static_cast<std::int64_t>(spec_.width);
  const at::Tensor found = records_.narrow(1, 0, record_head + width).index_select(0, places_);
  at::Tensor vectors = found.slice(1, record_head);
  if (spec_.vector_threshold > 0)
    vectors = vectors * found.narrow(1, tables::form, 1).eq(tables::whole);
  const at::Tensor rows =
      exchange(at::cat({found.slice(1, 0, 2), vectors}, 1)).index_select(0, positions_);
  return {rows.slice(1, 2), rows.slice(1, 0, 2)};
}

double CachedTable::gather(const at::Tensor& pushed_rows) {
  const auto width = static_cast<std::int64_t>(spec_.push_width());
  const at::Tensor blocks = records_.new_zeros({asked_.numel(), width});
  if (pushed_rows.defined()) blocks.index_copy_(0, positions_, pushed_rows);
  const at::Tensor real = asked_.nonzero().flatten();
  const at::Tensor rows = exchange(blocks).index_select(0, real);

  at::Tensor sum_of_row;
  std::tie(summed_places_, sum_of_row) =
      at::_unique(places_.index_select(0, real), /*sorted=*/true, /*return_inverse=*/true);
  sums_ = rows.new_zeros({summed_places_.numel(), width}).index_add_(0, sum_of_row, rows);
  sums_.select(1, tables::slot)
      .scatter_reduce_(0, sum_of_row, rows.select(1, tables::slot), "amin", /*include_self=*/false);
  return gradient_norm_of(sums_);
}

void CachedTable::apply(const tables::Stride& stride) {
  const at::Tensor records = records_.index_select(0, summed_places_);
  const auto column = [&](std::int64_t field) { return records.narrow(1, field, 1); };
  if (spec_.keeps_counts) records.slice(1, 0, 2).add_(sums_.slice(1, 0, 2));
  if (spec_.records_slot) column(tables::slot).copy_(sums_.narrow(1, tables::slot, 1));
  column(tables::unseen).zero_();

  at::Tensor has_vector = at::ones_like(column(tables::form), at::kBool);
  if (spec_.vector_threshold > 0) {
    has_vector =
        column(tables::form).eq(tables::whole) |
        tables::score_of(column(tables::shows), column(tables::clicks)).ge(spec_.vector_threshold);
  }
  column(tables::form).fill_(tables::counts_only).masked_fill_(has_vector, tables::whole);
  const at::Tensor bodies = records.slice(1, record_head);
  const at::Tensor stepped = bodies.clone();
  step_rows(spec_, stride.rate, stepped, sums_.slice(1, tables::push_head) * stride.gradient_scale);
  bodies.copy_(at::where(has_vector, stepped, bodies));

  records_.index_copy_(0, summed_places_, records);
  has_changed_.index_fill_(0, summed_places_, true);
}

void CachedTable::write_back(tables::Client& client) {
  const at::Tensor changed = has_changed_.nonzero().flatten();
  client.write_rows(table_, spec_, keys_in(keys_.index_select(0, changed).cpu()),
                    floats_of(records_.index_select(0, changed)));
  has_changed_.zero_();
}

}  // namespace troupe::training
