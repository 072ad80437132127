#include "runtime/data/feeder.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <c10/util/accumulate.h>

namespace troupe::data {
namespace {

/// Deep enough that the reader wakes once for many small micro-batches, and no deeper.
std::size_t depth_for(const IndexedSource& source, std::int64_t micro_batch) {
  constexpr std::size_t budget_bytes = 4 << 20;
  std::size_t bytes = 1;
  for (const Field& field : source.fields()) {
    bytes += c10::multiply_integers(field.shape) * micro_batch * at::elementSize(field.type);
  }
  return std::clamp<std::size_t>(budget_bytes / bytes, 2, 16);
}

void read_slice(const IndexedSource& source, const plan::Slice& slice,
                std::optional<std::uint64_t> shuffle_seed, const NamedTensors& batch) {
  thread_local std::vector<std::int64_t> indices;
  indices.resize(slice.count);
  std::iota(indices.begin(), indices.end(), slice.start.offset);
  if (shuffle_seed) source.shuffle(*shuffle_seed, slice.start.epoch, indices);
  source.read_in_epoch(slice.start.epoch, indices, batch);
}

}  // namespace

NamedTensors read_batch(const IndexedSource& source, const plan::Slice& slice,
                        std::optional<std::uint64_t> shuffle_seed, PixelType pixels) {
  NamedTensors batch;
  for (const Field& field : source.fields()) {
    batch[field.name] = at::empty(batch_shape(field, slice.count), field.type_in(pixels));
  }
  read_slice(source, slice, shuffle_seed, batch);
  return batch;
}

Feeder::Feeder(std::shared_ptr<const IndexedSource> source, plan::Deal deal, device::Device& device,
               PixelType pixels, Elsewhere elsewhere)
    : source_(std::move(source)),
      deal_(deal),
      device_(device),
      uploads_(device::takes_gpu_paths(device.kind())),
      pixels_(pixels),
      depth_(depth_for(*source_, deal.micro_batch)),
      elsewhere_(std::move(elsewhere)),
      reader_([this](const std::stop_token& stop) { serve(stop); }) {
  for (const Field& field : source_->fields()) {
    if (field.type_in(pixels) == field.type) continue;
    decoders_.try_emplace(field.name, *field.pixels, torch_device(device));
  }
}

Feeder::Loan Feeder::take(const plan::Slice& slice, std::optional<std::uint64_t> shuffle_seed) {
  std::unique_lock lock(mutex_);
  const bool foreseen = !ordered_.empty() && ordered_.front()->slice == slice &&
                        ordered_.front()->shuffle_seed == shuffle_seed;
  if (!foreseen) {
    changed_.wait(lock, [&] { return filled_ == ordered_.size(); });
    ordered_.clear();
    filled_ = 0;
    order(slice, shuffle_seed);
  }
  if (ordered_.size() <= depth_ / 2 + 1) {
    while (ordered_.size() <= depth_)
      order(deal_.slice_after(ordered_.back()->slice), shuffle_seed);
    changed_.notify_all();
  }

  changed_.wait(lock, [&] { return filled_ > 0; });
  const std::shared_ptr<Slot> slot = std::move(ordered_.front());
  ordered_.pop_front();
  --filled_;
  if (slot->error) std::rethrow_exception(slot->error);
  Slot* next = filled_ > 0 ? ordered_.front().get() : nullptr;
  lock.unlock();
  if (uploads_) {
    upload(*slot);
    device_.order_prefetches_before_compute();
    if (next && next->upload == Upload::due) upload(*next);
  }
  return {slot, &slot->batch};
}

void Feeder::upload(Slot& slot) {
  if (slot.upload == Upload::queued) return;
  const auto copy =
      slot.upload == Upload::due ? &device::Device::prefetch : &device::Device::upload;
  for (const auto& [name, staged] : slot.batch.on_host) {
    (device_.*copy)(slot.device_room.at(name).data_ptr(), staged.const_data_ptr(), staged.nbytes());
  }
  slot.upload = Upload::queued;
}

at::Tensor Feeder::tensor_of(const MicroBatch& batch, const std::string& name) const {
  const at::Tensor& tensor = batch.on_device.at(name);
  const auto decoder = decoders_.find(name);
  return decoder == decoders_.end() ? tensor : decoder->second(tensor);
}

void Feeder::order(const plan::Slice& slice, std::optional<std::uint64_t> shuffle_seed) {
  std::shared_ptr<Slot> slot = free_slot();
  if (slot->slice.count != slice.count) {
    for (const auto& [name, room] : slot->room) {
      slot->batch.on_host[name] = room.narrow(0, 0, slice.count);
      slot->batch.on_device[name] = slot->device_room.at(name).narrow(0, 0, slice.count);
    }
  }
  if (slot->upload == Upload::queued) slot->upload = Upload::due;
  slot->slice = slice;
  slot->shuffle_seed = shuffle_seed;
  slot->error = nullptr;
  ordered_.push_back(std::move(slot));
}

std::shared_ptr<Feeder::Slot> Feeder::free_slot() {
  const auto unused = std::ranges::find(slots_, 1, &std::shared_ptr<Slot>::use_count);
  return unused != slots_.end() ? *unused : add_slot();
}

void Feeder::reserve(std::size_t loans) {
  while (slots_.size() < loans + depth_ + 1) add_slot();
}

std::shared_ptr<Feeder::Slot> Feeder::add_slot() {
  const auto slot = std::make_shared<Slot>();
  const std::int64_t rows = std::min(deal_.micro_batch, deal_.samples);
  for (const Field& field : source_->fields()) {
    const at::Tensor& room = slot->room[field.name] =
        staging_tensor(device_, batch_shape(field, rows), field.type_in(pixels_));
    slot->device_room[field.name] = uploads_ ? at::empty_like(room, torch_device(device_)) : room;
  }
  return slots_.emplace_back(slot);
}

void Feeder::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return filled_ < ordered_.size(); })) {
    Slot& slot = *ordered_[filled_];
    lock.unlock();
    fill(slot, stop);
    lock.lock();
    ++filled_;
    changed_.notify_all();
  }
}

void Feeder::fill(Slot& slot, const std::stop_token& stop) {
  const NamedTensors& batch = slot.batch.on_host;
  try {
    if (elsewhere_ && elsewhere_(slot.slice, slot.shuffle_seed, batch, stop)) return;
    if (!stop.stop_requested()) read_slice(*source_, slot.slice, slot.shuffle_seed, batch);
  } catch (...) {
    slot.error = std::current_exception();
  }
}

}  // namespace troupe::data
