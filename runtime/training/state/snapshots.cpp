#include "runtime/training/state/snapshots.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <stdexcept>

#include <ATen/ops/from_blob.h>

#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/os/host.hpp"
#include "runtime/plan/balance.hpp"
#include "runtime/training/collectives.hpp"

namespace troupe::training {
namespace {

/// More would only make more, and smaller, files.
constexpr int most_writers = 8;

class TensorSnapshot : public worker::Snapshot {
 public:
  CheckpointPart write(const std::filesystem::path& folder) override {
    // No vote follows the last update, so nothing else would notice.
    for (const std::string& key : weights) {
      const at::Tensor& tensor = tensors.at(key);
      const std::span values(tensor.const_data_ptr<float>(), tensor.numel());
      if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) continue;
      throw std::runtime_error(quote(key) + " holds NaN or infinity");
    }
    std::filesystem::create_directories(folder);
    try {
      const checkpoint::Checksum checksum = checkpoint::write_tensors(folder / file, tensors);
      return {file, checksum.bytes, checksum.crc32};
    } catch (const std::system_error&) {
      std::error_code ignored;
      std::filesystem::remove(folder / file, ignored);  // at once, as it may have filled the disk
      throw;
    }
  }

  std::shared_ptr<device::Device> device;  ///< which must outlive its host memory
  std::shared_ptr<std::byte> staging;
  std::string file;
  checkpoint::TensorMap tensors;
  std::vector<std::string> weights;  ///< the keys of those that are trained
};

std::size_t padded(std::size_t bytes) {
  constexpr std::size_t line = device::host_alignment_bytes;
  return (bytes + line - 1) / line * line;
}

bool is_saved_by_another_stage(const SavedTensor& tensor, const WorkerPlan& plan) {
  const TiedParameter* tied = plan.find_tied(tensor.variable->name);
  return tied && tied->users.front() != plan.coordinate().stage;
}

}  // namespace

void Snapshots::choose_share(Replica& replica, const WorkerPlan& plan) {
  std::vector<SavedTensor> tensors = saved_tensors_of(replica);
  std::erase_if(tensors, [&](const auto& one) { return is_saved_by_another_stage(one, plan); });
  std::vector<std::int64_t> bytes;
  bytes.reserve(tensors.size());
  for (const SavedTensor& tensor : tensors) {
    bytes.push_back(static_cast<std::int64_t>(padded(tensor.value.nbytes())) *
                    (tensor.is_sharded ? plan.mesh.shards : 1));
  }
  // Replicas that step alone each have their own optimizer state, which must not be mixed.
  const bool steps_alone = replica.job.train.average == job::Average::weights;
  const std::vector<int> writer_of =
      plan::deal_by_size(bytes, steps_alone ? 1 : std::min(plan.mesh.replicas, most_writers));

  const Coordinate at = plan.coordinate();
  share_.clear();
  needed_bytes_ = 0;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (writer_of[index] != at.replica) continue;
    share_.push_back(tensors[index]);
    if (at.shard == 0) needed_bytes_ += bytes[index];
  }
  file_ = at.shard == 0 && !share_.empty() ? checkpoint::part_name(plan.rank) : "";
  reserve_staging();
}

void Snapshots::reserve_staging() {
  // A write that an earlier generation began may still be reading the last.
  if (staging_bytes_ >= needed_bytes_ && staging_.use_count() <= 1) return;
  staging_.reset();
  staging_bytes_ = 0;
  staging_ = device_->allocate_host(needed_bytes_);
  staging_bytes_ = needed_bytes_;
  os::prefer_huge_pages(staging_.get(), staging_bytes_);
  std::memset(staging_.get(), 0, staging_bytes_);
}

std::unique_ptr<worker::Snapshot> Snapshots::take(const Groups& groups,
                                                  worker::Afterwards afterwards) {
  reserve_staging();
  auto snapshot = std::make_unique<TensorSnapshot>();
  snapshot->device = device_;
  snapshot->staging = staging_;
  snapshot->file = file_;
  std::byte* free = staging_.get();
  for (const SavedTensor& saved : share_) {
    at::Tensor whole = saved.value;
    if (saved.is_sharded) whole = gather_shards(groups, whole, *saved.variable->sharded_axis);
    if (file_.empty()) continue;
    if (afterwards == worker::Afterwards::trains_on || !whole.is_cpu()) {
      device_->download(free, whole.const_data_ptr(), whole.nbytes());
      whole = at::from_blob(free, whole.sizes(), whole.scalar_type());
      free += padded(whole.nbytes());
    }
    snapshot->tensors[saved.key] = whole;
    if (saved.variable->value.requires_grad() && saved.value.is_alias_of(saved.variable->value)) {
      snapshot->weights.push_back(saved.key);
    }
  }
  groups.synchronize();
  return file_.empty() ? nullptr : std::move(snapshot);
}

}  // namespace troupe::training
