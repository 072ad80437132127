#include "runtime/training/state/snapshots.hpp"

#include <algorithm>
#include <filesystem>

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>

#include "runtime/comm/tensors/buffer.hpp"
#include "runtime/plan/balance.hpp"
#include "runtime/training/collectives.hpp"
#include "runtime/training/state/flat.hpp"
#include "runtime/training/state/staging_queue.hpp"
#include "runtime/training/state/stored_state.hpp"

namespace troupe::training {
namespace {

struct Assigned {
  StateTensor tensor;
  int writer = 0;  ///< among the replicas
};

std::int64_t bytes_of(const StateTensor& own) {
  return c10::multiply_integers(own.shape()) * own.value.element_size();
}

/// The same on all of a stage's workers, but for what only one replica can write.
std::vector<Assigned> assign(const ReplicaState& state, const WorkerPlan& plan) {
  std::vector<StateTensor> tensors = state.tensors;
  std::erase_if(tensors,
                [](const StateTensor& own) { return !own.is_saved_here || own.is_of_one_replica; });
  std::vector<std::int64_t> bytes(tensors.size());
  std::ranges::transform(tensors, bytes.begin(), bytes_of);
  const int writers = plan.partition.ranges > 1 ? plan.mesh.replicas
                                                : std::min(plan.mesh.replicas, state.most_writers);
  std::vector<Assigned> assigned;
  for (const int writer : plan::deal_by_size(bytes, writers))
    assigned.push_back({tensors[assigned.size()], state.first_writer + writer});
  const int replica = plan.coordinate().replica;
  for (const StateTensor& own : state.tensors) {
    if (own.is_saved_here && own.is_of_one_replica) assigned.push_back({own, replica});
  }
  if (replica == state.first_writer && state.save_rest) {
    for (const auto& [key, tensor] : state.save_rest())
      assigned.push_back({{key, tensor}, replica});
  }
  // Widest types first, so that each tensor is aligned in its file.
  std::ranges::stable_sort(assigned, std::greater{},
                           [](const Assigned& one) { return one.tensor.value.element_size(); });
  return assigned;
}

/// The block, on its writer. All replicas call it.
at::Tensor collect(const Assigned& one, const Groups& groups) {
  const auto& [own, writer] = one;
  if (!own.piece) return own.value;
  const StateTensor::Piece& piece = *own.piece;
  if (piece.ranges.count == 1) return own.value.view(piece.shape);
  // A send would take a communicator for each pair of GPUs, so all give a piece of one size.
  std::int64_t longest = 0;
  for (int range = 0; range < piece.ranges.count; ++range)
    longest = std::max(longest, piece.in(range).size());
  const bool is_writer = writer == piece.own;
  const at::Tensor pieces =
      at::empty({is_writer ? piece.ranges.count : 1, longest}, own.value.options());
  const at::Tensor given = pieces[is_writer ? writer : 0];
  given.narrow(0, 0, own.value.numel()).copy_(own.value);
  groups.ring(0)
      .gather(comm::bytes_of(given), is_writer ? comm::bytes_of(pieces) : comm::Buffer(), writer)
      .order_before_compute();
  if (!is_writer) return {};
  std::vector<at::Tensor> parts(piece.ranges.count);
  for (int range = 0; range < piece.ranges.count; ++range)
    parts[range] = pieces[range].narrow(0, 0, piece.in(range).size());
  return at::cat(parts).view(piece.shape);
}

at::Tensor copy_on_host(const at::Tensor& tensor) {
  const at::Tensor copy = at::empty(tensor.sizes(), tensor.scalar_type());
  os::prefer_huge_pages(copy.data_ptr(), copy.nbytes());
  return copy.copy_(tensor);
}

bool writes(const Assigned& one, const WorkerPlan& plan) {
  return one.writer == plan.coordinate().replica && plan.coordinate().shard == 0;
}

void stage(const std::vector<Assigned>& assigned, const Groups& groups, Afterwards afterwards,
           StagingQueue& queue) {
  const WorkerPlan& plan = groups.plan();
  const auto end = c10::make_scope_exit([&] { queue.close(); });
  for (const Assigned& one : assigned) {
    const StateTensor& own = one.tensor;
    const bool is_wanted =
        writes(one, plan) && queue.wait_for_room(bytes_of(own), groups.connection().stop);
    at::Tensor whole = collect(one, groups);
    if (one.writer != plan.coordinate().replica) continue;
    if (own.block) whole = own.block->join(gather_shards(groups, whole));
    if (!is_wanted) continue;
    const bool is_state = whole.is_alias_of(own.value);
    const bool needs_copy = !whole.is_cpu() || !whole.is_contiguous() ||
                            (is_state && afterwards == Afterwards::trains_on);
    if (!whole.is_cpu()) groups.synchronize();  // which, unlike the copy, can be interrupted
    queue.push(needs_copy ? copy_on_host(whole) : whole,
               is_state && !needs_copy ? 0 : bytes_of(own));
  }
  groups.confirm(groups.job());
  queue.push({}, 0);
}

struct TensorSnapshot : worker::Snapshot {
  ~TensorSnapshot() override { queue->close(); }

  CheckpointPart write(const std::filesystem::path& folder) override {
    const os::Path file = folder / checkpoint::part_name(rank);
    return write_part(file, [&] {
      checkpoint::SafetensorsWriter writer(file, contents);
      for (std::size_t index = 0; queue->front().defined(); ++index, queue->pop()) {
        const at::Tensor tensor = queue->front();
        if (is_trained[index]) require_finite(contents[index].first, tensor);
        writer.write(checkpoint::raw_tensor_of(tensor).bytes);
      }
      return writer.finish();
    });
  }

  int rank = 0;
  checkpoint::SafetensorsWriter::Contents contents;
  std::vector<bool> is_trained;
  std::shared_ptr<StagingQueue> queue;
};

}  // namespace

std::unique_ptr<worker::Snapshot> take_snapshot(const ReplicaState& state, const Groups& groups,
                                                Afterwards afterwards) {
  const WorkerPlan& plan = groups.plan();
  std::vector<Assigned> assigned = assign(state, plan);
  auto snapshot = std::make_unique<TensorSnapshot>();
  snapshot->rank = plan.rank;
  snapshot->queue = std::make_shared<StagingQueue>(plan::staging_bytes(plan.partition));
  for (const Assigned& one : assigned) {
    if (!writes(one, plan)) continue;
    const StateTensor& own = one.tensor;
    snapshot->contents.push_back(
        {own.key, {checkpoint::raw_tensor_of(own.value).dtype, own.shape()}});
    snapshot->is_trained.push_back(own.is_trained);
  }
  snapshot->fill = [assigned = std::move(assigned), &groups, afterwards, queue = snapshot->queue] {
    stage(assigned, groups, afterwards, *queue);
  };
  if (!snapshot->contents.empty()) return snapshot;
  snapshot->fill();
  return nullptr;
}

}  // namespace troupe::training
