#include "runtime/training/partition/partitioned_state.hpp"

#include <algorithm>
#include <numeric>

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/training/collectives.hpp"
#include "runtime/training/state/flat.hpp"

namespace troupe::training {
namespace {

PartLayout layout_of(const std::vector<PartitionedParameter>& parameters, std::int64_t small_bytes,
                     const PartitionedState::Options& options) {
  const std::int64_t block_bytes =
      std::clamp<std::int64_t>(options.bucket_bytes, 8 << 10, 16 << 20);
  return {fill_buckets(parameters, options.bucket_bytes), plan::Ranges(small_bytes, 1).length,
          plan::Ranges(block_bytes, 1).length, options.gradients.device()};
}

at::Tensor bytes_in(const at::Tensor& tensor) { return tensor.flatten().view(at::kByte); }

}  // namespace

PartitionedState::PartitionedState(std::vector<PartitionedParameter> parameters,
                                   PieceOptimizer& optimizer, Buffers& buffers,
                                   const Options& options)
    : parameters_(std::move(parameters)),
      optimizer_(optimizer),
      buffers_(buffers),
      options_(options),
      layout_(layout_of(parameters_,
                        bytes_in(optimizer.counters()).numel() + buffers.committed_bytes().numel(),
                        options)),
      whole_(parameters_, layout_.buckets, layout_.device) {
  for (std::size_t bucket = 0; bucket < buckets().size(); ++bucket) {
    for (const auto& [parameter, elements] : buckets()[bucket].places) {
      places_[parameter] = {bucket, elements};
      by_name_[parameters_[parameter].name] = parameter;
    }
  }
}

void PartitionedState::enter(const init_train& order) {
  name_ = {order.generation, order.plan.rank, order.plan.mesh, order.plan.partition};
  redeal_ = order.redeal;
  std::erase_if(parts_, [&](const HeldPart& part) {
    return order.origin != Origin::own || part.name.generation != redeal_.from.generation;
  });
  if (order.origin != Origin::checkpoint) return;
  free_working_memory();
  for (std::size_t bucket = 0; bucket < buckets().size(); ++bucket) whole_.release(bucket);
  add_part(nullptr);
  optimizer_.counters().zero_();
}

void PartitionedState::free_working_memory() {
  pool_.clear();
  gradients_.clear();
  next_parity_.reset();
}

const at::Tensor& PartitionedState::make_room_for(std::size_t bucket) {
  const std::int64_t size = buckets()[bucket].cut_into(name_.partition.ranges).padded_size();
  const at::TensorOptions options = at::dtype(buckets()[bucket].type).device(layout_.device);
  whole_.place(bucket,
               name_.partition.gathers ? pool_.take(size, options) : flat_zeros(size, options));
  return whole_.of(bucket);
}

void PartitionedState::add_part(std::shared_ptr<OwnRanges> ranges) {
  if (!ranges) ranges = std::make_shared<OwnRanges>(layout_.allocate(name_.partition.ranges));
  parts_.push_back({name_, std::move(ranges),
                    at::zeros({layout_.small_bytes}, at::dtype(at::kByte).device(layout_.device))});
}

void PartitionedState::deal(const Groups& groups, int source_replica) {
  if (redeal_.from.generation == 0) return;
  free_working_memory();
  const HeldPart* earlier = parts_.empty() ? nullptr : &parts_.front();
  for (std::size_t bucket = 0; bucket < buckets().size(); ++bucket) {
    if (earlier && whole_.of(bucket).defined()) {
      at::Tensor& weights = (*earlier->ranges)[bucket].front();
      if (weights.is_alias_of(whole_.of(bucket))) weights = weights.clone();
    }
    whole_.release(bucket);
  }
  os::return_freed_memory();
  const bool keeps_range = earlier && earlier->name.partition.ranges == name_.partition.ranges &&
                           earlier->range() == HeldPart{name_}.range();
  add_part(keeps_range ? earlier->ranges : nullptr);
  deal_again(layout_, earlier, parts_.back(), groups, redeal_, source_replica);

  const int places = name_.mesh.stages * name_.mesh.shards;
  if (redeal_.from.mesh.replicas > 1 || std::ranges::count(redeal_.lost, name_.rank % places) == 0)
    return;
  const at::Tensor counters = bytes_in(optimizer_.counters());
  const at::Tensor& buffers = buffers_.committed_bytes();
  counters.copy_(parts_.back().small_state.narrow(0, 0, counters.numel()));
  buffers.copy_(parts_.back().small_state.narrow(0, counters.numel(), buffers.numel()));
  buffers_.restore();
}

at::Tensor PartitionedState::pack(const at::Tensor& counters, const at::Tensor& buffers) const {
  const at::Tensor bytes = at::cat({bytes_in(counters).to(layout_.device), buffers});
  return at::constant_pad_nd(bytes, {0, layout_.small_bytes - bytes.numel()});
}

void PartitionedState::encode_parity(const Groups& groups) {
  parity_.reset();
  comm::Group* group = groups.parity();
  if (!group) return;
  HeldPart& part = parts_.back();
  part.small_state = pack(optimizer_.counters(), buffers_.committed_bytes());
  for (const bool is_trained : {false, true}) {
    const Parity& parity = parity_.emplace(layout_.parity_of(name_, is_trained));
    at::Tensor& sums = part.parity.at(is_trained) =
        parity.allocate(largest_in(groups, *group, parity.stripes()));
    parity.encode(*group, std::bind_front(&HeldPart::copy_to, &part), sums);
  }
}

void PartitionedState::drop_earlier_part() {
  parts_.erase(parts_.begin(), parts_.end() - 1);
  if (name_.partition.gathers || !options_.shares_whole_weights) return os::return_freed_memory();
  for (std::size_t bucket = 0; bucket < buckets().size(); ++bucket) {
    (*parts_.back().ranges)[bucket].front() = part_of(
        whole_.of(bucket), buckets()[bucket].cut_into(name_.partition.ranges).at(own_range()));
  }
  os::return_freed_memory();
}

comm::Work PartitionedState::gather(std::size_t bucket, const at::Tensor& whole,
                                    const Groups& groups) const {
  const at::Tensor& own = (*parts_.back().ranges)[bucket].front();
  if (name_.partition.ranges > 1)
    return groups.ring(0).all_gather(comm::bytes_of(own), comm::bytes_of(whole));
  if (!own.is_alias_of(whole)) whole.copy_(own);
  return {};
}

void PartitionedState::gather_weights(const Groups& groups) {
  if (name_.partition.gathers) return;
  std::vector<comm::Work> works;
  for (std::size_t bucket = buckets().size(); bucket-- > 0;) {
    const bool is_new = !whole_.of(bucket).defined();
    if (is_new) make_room_for(bucket);
    if (is_new || buckets()[bucket].is_trained)
      works.push_back(gather(bucket, whole_.of(bucket), groups));
  }
  order_before_compute(works);
}

at::Tensor PartitionedState::gather_one(std::size_t parameter, const Groups& groups) const {
  const auto [bucket, place] = place_of(parameter);
  const at::Tensor whole =
      at::empty({buckets()[bucket].cut_into(name_.partition.ranges).padded_size()},
                at::dtype(buckets()[bucket].type).device(layout_.device));
  gather(bucket, whole, groups).order_before_compute();
  return part_of(whole, place).view(parameters_[parameter].values.front().sizes());
}

StateTensor PartitionedState::piece_of(std::size_t parameter, std::size_t array,
                                       StateTensor whole) const {
  const auto [bucket, place] = places_.at(parameter);
  const plan::Ranges ranges = buckets()[bucket].cut_into(name_.partition.ranges);
  whole.piece = {parameters_[parameter].values.front().sizes().vec(), place, ranges, own_range()};
  whole.value = part_of((*parts_.back().ranges)[bucket].at(array),
                        plan::overlap(place, ranges.at(own_range())));
  return whole;
}

const at::Tensor& PartitionedState::gradients_of(std::size_t bucket) {
  if (gradients_.empty()) {
    std::vector<std::int64_t> lengths;
    for (const Bucket& one : buckets())
      lengths.push_back(one.is_trained ? one.cut_into(name_.partition.ranges).length : 0);
    gradients_ = flat_zeros(std::reduce(lengths.begin(), lengths.end()), options_.gradients)
                     .split_with_sizes(lengths);
  }
  return gradients_[bucket];
}

void PartitionedState::add_pieces(std::vector<Piece>& pieces, const std::vector<bool>& used,
                                  const Parity::Cell& cell, const at::Tensor& gradients) const {
  const HeldPart& part = parts_.back();
  const Bucket& bucket = buckets()[cell.run];
  const std::int64_t first = bucket.cut_into(part.name.partition.ranges).at(part.range()).begin;
  for (const auto& [parameter, elements] : bucket.places) {
    const plan::Span own =
        plan::overlap(elements, {first + cell.elements.begin, first + cell.elements.end});
    if (own.size() == 0 || !used[parameter]) continue;
    Piece& piece = pieces.emplace_back(Piece{parameter, part_of(gradients, own)});
    for (const at::Tensor& array : cell.arrays) piece.arrays.push_back(part_of(array, own));
  }
}

void PartitionedState::prepare_parity(const worker::Update& update, const std::vector<bool>& used,
                                      const Groups& groups) {
  const HeldPart& part = parts_.back();
  if (!next_parity_.defined()) next_parity_ = parity_.value().allocate(part.parity.back().size(0));
  next_counters_ = optimizer_.next_counters(used);
  const HeldPart next{part.name, part.ranges, pack(next_counters_, buffers_.proposed_bytes())};
  const auto step_a_copy = [&](const std::vector<Parity::Cell>& cells) {
    next.copy_to(cells);
    std::vector<Piece> pieces;
    for (const Parity::Cell& cell : cells) {
      if (cell.run < buckets().size())
        add_pieces(pieces, used, cell, part_of(gradients_[cell.run], cell.elements).clone());
    }
    optimizer_.step(update, pieces);
  };
  parity_.value().encode(*groups.parity(), step_a_copy, next_parity_);
}

void PartitionedState::update(const worker::Update& update, const std::vector<bool>& used) {
  HeldPart& part = parts_.back();
  const bool has_parity = part.name.partition.parity_groups > 0;
  if (!has_parity) next_counters_ = optimizer_.next_counters(used);
  std::vector<Piece> pieces;
  for (std::size_t bucket = 0; bucket < buckets().size(); ++bucket) {
    if (buckets()[bucket].is_trained)
      add_pieces(pieces, used, {bucket, {0, gradients_[bucket].numel()}, (*part.ranges)[bucket]},
                 gradients_[bucket]);
  }
  optimizer_.step(update, pieces);
  optimizer_.counters().copy_(next_counters_);
  buffers_.commit();
  if (!has_parity) return;
  part.small_state = pack(next_counters_, buffers_.committed_bytes());
  std::swap(part.parity.back(), next_parity_);
}

}  // namespace troupe::training
