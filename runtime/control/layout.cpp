#include "runtime/control/layout.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "messages/text.hpp"
#include "runtime/job/validate.hpp"

namespace troupe::control {
namespace {

using DeviceKind = job::DeviceName::Kind;

constexpr std::int64_t most_micro_batches = 1'000'000;

job::DeviceName device_of(const job::Cluster& cluster, int rank) {
  return *job::parse_device(cluster.device[cluster.device.size() == 1 ? 0 : rank]);
}

bool uses_gpus(const job::Cluster& cluster, const std::vector<RankedMember>& workers,
               Layout& layout) {
  const DeviceKind kind = device_of(cluster, 0).kind;
  if (kind != DeviceKind::automatic) return kind == DeviceKind::cuda;
  if (cluster.transport != job::Transport::automatic) {
    return cluster.transport == job::Transport::nccl;
  }
  const auto has_own_gpu = [](const RankedMember& row) { return row.local_rank < row.member.gpus; };
  const auto without = std::ranges::find_if_not(workers, has_own_gpu);
  if (without == workers.end()) return true;
  if (std::ranges::any_of(workers, has_own_gpu)) {
    layout.notices.push_back(concat("training on CPUs, because ", printable(without->member.host),
                                    " has ", counted(without->member.gpus, "GPU"), " for ",
                                    counted(without->local_count, "worker"),
                                    "; lower cluster.workers to use GPUs"));
  }
  return false;
}

void assign_gpus(const job::Job& job, const std::vector<RankedMember>& workers, Layout& layout) {
  std::map<std::pair<std::string, int>, int> users;
  for (const RankedMember& row : workers) {
    const int gpu = device_of(job.cluster, row.rank).ordinal.value_or(row.local_rank);
    if (gpu >= row.member.gpus) {
      throw job.error_at("cluster.device", concat("worker ", row.rank, " needs cuda:", gpu, ", but ",
                                                  printable(row.member.host), " has ",
                                                  counted(row.member.gpus, "usable GPU")));
    }
    layout.plans[row.rank].gpu = gpu;
    ++users[{row.member.host, gpu}];
  }
  for (const RankedMember& row : workers) {
    WorkerPlan& plan = layout.plans[row.rank];
    plan.shares_gpu = users[{row.member.host, plan.gpu}] > 1;
  }
}

void choose_micro_batch(const job::Job& job, const engine::JobFacts& facts, JobShape& shape) {
  const Mesh& mesh = shape.mesh;
  const std::int64_t batch = std::min(job.train.batch, facts.train_samples);
  const std::int64_t micro_batch =
      job.train.micro_batch.value_or(plan::divide_up(batch, mesh.replicas));
  if (plan::divide_up(std::max(batch, facts.test_samples), micro_batch) > most_micro_batches) {
    throw job.error_at("train.micro_batch", concat("cuts a batch or the test set into more than ",
                                                   most_micro_batches, " micro-batches"));
  }
  const std::int64_t busy_replicas = plan::divide_up(batch, micro_batch);
  if (busy_replicas < mesh.replicas) {
    const std::string idle =
        concat("a batch of ", batch, " in micro-batches of ", micro_batch, " has work for only ",
               busy_replicas, " of ", mesh.replicas, " replicas");
    if (job.train.average == job::Average::weights) {
      throw job.error_at("train.average", "weights cannot be averaged: " + idle);
    }
    shape.notices.push_back(idle);
  }
  shape.micro_batch = micro_batch;
}

}  // namespace

plan::Timeline timeline_of(const job::Job& job, const engine::JobFacts& facts) {
  plan::Timeline timeline{.samples = facts.train_samples, .batch = job.train.batch};
  constexpr Step unbounded = std::numeric_limits<Step>::max();
  const Step per_epoch = timeline.steps_per_epoch();
  const Step epochs = std::min(job.train.epochs.value_or(unbounded), unbounded / 2 / per_epoch);
  timeline.last_step = std::min(job.train.steps.value_or(unbounded), epochs * per_epoch);
  if (facts.test_samples > 0) timeline.evaluation_period = job.train.eval_every.value_or(per_epoch);
  return timeline;
}

JobShape shape_of(const job::Job& job, const engine::JobFacts& facts, int workers) {
  JobShape shape{.mesh = {.stages = static_cast<int>(job.cluster.stages),
                          .shards = static_cast<int>(job.cluster.shards)}};
  shape.mesh.replicas = workers / shape.mesh.size();
  choose_micro_batch(job, facts, shape);
  return shape;
}

Layout lay_out(const job::Job& job, const engine::JobFacts& facts,
               const std::vector<RankedMember>& workers) {
  const JobShape shape = shape_of(job, facts, static_cast<int>(workers.size()));
  Layout layout{.notices = shape.notices};
  for (const RankedMember& row : workers) {
    if (row.local_rank == 0) layout.host_starts.push_back(row.rank);
    const auto threads = static_cast<int>(
        job.cluster.threads.value_or(std::max(1, row.member.cores / row.local_count)));
    layout.plans.push_back({
        .rank = row.rank,
        .mesh = shape.mesh,
        .net_map = {{.layers = static_cast<int>(facts.layers.size()), .rank = row.rank}},
        .micro_batch = shape.micro_batch,
        .threads = threads,
        .spare_core = row.member.cores > threads * row.local_count,
    });
  }
  if (uses_gpus(job.cluster, workers, layout)) assign_gpus(job, workers, layout);
  return layout;
}

}  // namespace troupe::control
