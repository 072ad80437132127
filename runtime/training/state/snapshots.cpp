#include "runtime/training/state/snapshots.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include <ATen/ops/from_blob.h>

#include "runtime/data/staging.hpp"
#include "runtime/os/host.hpp"
#include "runtime/plan/balance.hpp"
#include "runtime/training/collectives.hpp"

namespace troupe::training {
namespace {

struct TensorSnapshot : worker::Snapshot {
  CheckpointPart write(const std::filesystem::path& folder) override {
    for (const std::string& key : trained) require_finite(key, tensors.at(key));
    return write_part(folder / checkpoint::part_name(rank), tensors);
  }

  std::shared_ptr<device::Device> device;  ///< which must outlive its host memory
  std::shared_ptr<std::byte> staging;
  int rank = 0;
  TensorMap tensors;
  std::vector<std::string> trained;
};

std::int64_t padded_bytes(const StateTensor& own) {
  constexpr std::int64_t line = device::host_alignment_bytes;
  const auto bytes = static_cast<std::int64_t>(own.value.nbytes());
  return plan::divide_up(bytes, line) * line * (own.block ? own.block->shards : 1);
}

}  // namespace

std::vector<StateTensor> Snapshots::prepare(const ReplicaState& state, const WorkerPlan& plan) {
  std::vector<StateTensor> tensors = state.tensors;
  std::erase_if(tensors, [](const StateTensor& own) { return !own.is_saved_here; });
  std::vector<std::int64_t> bytes(tensors.size());
  std::ranges::transform(tensors, bytes.begin(), padded_bytes);
  const std::vector<int> writer_of =
      plan::deal_by_size(bytes, std::min(plan.mesh.replicas, state.most_writers));

  std::vector<StateTensor> share;
  std::size_t needed_bytes = 0;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    if (writer_of[index] != plan.coordinate().replica) continue;
    share.push_back(tensors[index]);
    if (plan.coordinate().shard == 0) needed_bytes += bytes[index];
  }
  // A write that an earlier generation began may still be reading the last.
  if (staging_bytes_ >= needed_bytes && staging_.use_count() <= 1) return share;
  staging_.reset();
  staging_bytes_ = 0;
  staging_ = device_->allocate_host(needed_bytes);
  staging_bytes_ = needed_bytes;
  os::prefer_huge_pages(staging_.get(), staging_bytes_);
  std::memset(staging_.get(), 0, staging_bytes_);
  return share;
}

std::unique_ptr<worker::Snapshot> Snapshots::take(const ReplicaState& state, const Groups& groups,
                                                  Afterwards afterwards) {
  const WorkerPlan& plan = groups.plan();
  const std::vector<StateTensor> share = prepare(state, plan);
  auto snapshot = std::make_unique<TensorSnapshot>();
  snapshot->device = device_;
  snapshot->staging = staging_;
  snapshot->rank = plan.rank;
  if (plan.coordinate().replica == 0 && state.save_rest) {
    for (const auto& [key, tensor] : state.save_rest())
      snapshot->tensors[key] = tensor.to(at::kCPU, /*non_blocking=*/false, /*copy=*/true);
  }

  std::byte* free = staging_.get();
  for (const StateTensor& own : share) {
    at::Tensor whole = own.block ? gather_shards(groups, own.value, own.block->axis) : own.value;
    if (plan.coordinate().shard > 0) continue;  // it has only helped to gather
    if (afterwards == Afterwards::trains_on || !whole.is_cpu()) {
      const at::Tensor staged = at::from_blob(free, whole.sizes(), whole.scalar_type());
      if (whole.is_contiguous() && whole.device() == data::torch_device(*device_)) {
        device_->download(free, whole.const_data_ptr(), whole.nbytes());
      } else {
        staged.copy_(whole);
      }
      whole = staged;
      free += padded_bytes(own);
    }
    snapshot->tensors[own.key] = whole;
    if (own.is_trained) snapshot->trained.push_back(own.key);
  }
  groups.synchronize();
  return snapshot->tensors.empty() ? nullptr : std::move(snapshot);
}

}  // namespace troupe::training
