#include "runtime/scheduler/memory.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iomanip>
#include <limits>
#include <map>
#include <utility>

#include "messages/text.hpp"
#include "runtime/job/script.hpp"
#include "runtime/plan/parity_groups.hpp"
#include "runtime/plan/saving.hpp"
#include "runtime/scheduler/job_shape.hpp"

namespace troupe::scheduler {
namespace {

std::string describe_bytes(double bytes) {
  constexpr double mebibyte = 1 << 20;
  if (bytes < 10'000 * mebibyte) return concat(std::llround(bytes / mebibyte), " MiB");
  return concat(std::fixed, std::setprecision(1), bytes / 1024 / mebibyte, " GiB");
}

double largest_state(const job::Job& job, const job::Facts& facts, const WorkerPlan& plan) {
  double bytes = 0;
  for (int stage = 0; stage < plan.mesh.stages; ++stage)
    bytes = std::max(bytes, memory_use(job, facts, plan, stage).state());
  return bytes;
}

std::int64_t sharers_of(const MemoryLimit& limit, const WorkerPlan& plan) {
  return std::min<std::int64_t>(limit.sharers, plan.mesh.size());
}

bool fits(double bytes, const WorkerPlan& plan, const MemoryLimit& limit) {
  return limit.bytes == 0 || bytes * static_cast<double>(sharers_of(limit, plan)) <= limit.bytes;
}

bool fits(const job::Job& job, const job::Facts& facts, const WorkerPlan& plan,
          const MemoryLimit& limit) {
  return job.train.uses_tables() || fits(largest_state(job, facts, plan), plan, limit);
}

WorkerPlan with_replicas(const job::Job& job, WorkerPlan plan, int replicas) {
  plan.mesh.replicas = replicas;
  plan.partition = partition_of(job, plan.mesh);
  return plan;
}

/// The partial sums that reproducible mode holds at once.
double sum_levels(const job::Job& job, const WorkerPlan& plan) {
  if (!job.train.reproducible) return 1;
  const std::int64_t all = plan::divide_up(job.train.batch, plan.micro_batch);
  const std::int64_t summed =
      plan.partition.ranges > 0 ? all : plan::divide_up(all, plan.mesh.replicas);
  return static_cast<double>(std::bit_width(static_cast<std::uint64_t>(summed)));
}

}  // namespace

MemoryUse memory_use(const job::Job& job, const job::Facts& facts, const WorkerPlan& plan,
                     int stage, std::int64_t micro_batches) {
  std::map<std::string, job::ParameterBytes> parameters;
  double gathered = 0;
  double kept = 0;
  double working = 0;
  for (const Chunk& chunk : plan.net_map) {
    for (int index = 0; chunk.stage == stage && index < chunk.layers; ++index) {
      const job::LayerFacts& layer = facts.layers[chunk.first_layer + index];
      parameters.insert(layer.bytes.begin(), layer.bytes.end());
      gathered = std::max(gathered, static_cast<double>(layer.gathered_bytes));
      kept += layer.kept_bytes;
      working = std::max(working, layer.working_bytes);
    }
  }
  MemoryUse use;
  double trained = 0;
  double largest_gradient = 0;
  for (const auto& [name, bytes] : parameters) {
    use.weights += static_cast<double>(bytes.weights);
    use.gradients += static_cast<double>(bytes.gradient);
    use.optimizer += static_cast<double>(bytes.optimizer);
    if (bytes.gradient > 0) trained += static_cast<double>(bytes.weights + bytes.optimizer);
    largest_gradient = std::max(largest_gradient, static_cast<double>(bytes.gradient));
  }
  const double chunks = static_cast<double>(plan.net_map.size()) / plan.mesh.stages;
  const double passes = job.cluster.recompute ? 1 : static_cast<double>(micro_batches);
  use.activations = static_cast<double>(plan.micro_batch) * (kept / chunks * passes + working);
  if (job.train.steps_alone()) {
    // The outer weights and their momentum, and the mean or an exchange.
    use.optimizer += use.gradients * (job.outer.momentum > 0 ? 2 : 1);
    use.in_flight = use.gradients;
    if (job.outer.overlap > 0 || job.has_residuals())
      use.in_flight += 2 * use.gradients / static_cast<double>(job.outer.fragments);
  } else if (job.has_residuals()) {
    use.in_flight = 2 * use.gradients;
  }
  use.gradients *= sum_levels(job, plan);

  const auto [ranges, gathers, groups] = plan.partition;
  const double stored = use.weights + use.optimizer;
  use.saving = std::min(stored / std::min(plan.mesh.replicas, plan::most_writers),
                        static_cast<double>(plan::staging_bytes(plan.partition)));
  if (ranges == 0) return use;
  use.part = stored / ranges;
  if (groups > 0) {
    const auto members = std::ssize(plan::parity_group_of(plan.mesh.size() - 1, plan.mesh, groups));
    // That of the state to come is there too, unless the weights are frozen.
    use.parity = (stored + trained) / ranges / static_cast<double>(members - 1);
    use.part += use.part / static_cast<double>(members - 1);
  }
  // A tied weight's gradient stays open beside another. A layer is gathered beside the last.
  use.in_flight = 2 * largest_gradient + (gathers ? 2 * gathered : 0);
  use.gradients /= ranges;
  use.optimizer /= ranges;
  const bool has_range_apart = plan.gpu >= 0 || (job::is_script(job) && job.cluster.parity);
  use.weights =
      (gathers ? 0 : use.weights) + (gathers || has_range_apart ? use.weights / ranges : 0);
  return use;
}

MemoryLimit memory_limit(const std::vector<RankedMember>& workers,
                         const std::vector<WorkerPlan>& plans) {
  MemoryLimit tightest;
  for (const RankedMember& row : workers) {
    const int gpu = plans[row.rank].gpu;
    const std::int64_t sharers = row.member.site.shares_memory ? row.local_count : 1;
    const MemoryLimit own =
        gpu >= 0 ? MemoryLimit{static_cast<double>(row.member.gpus.at(gpu).memory_bytes), 1, true}
                 : MemoryLimit{static_cast<double>(row.member.site.memory_bytes), sharers};
    const auto share = [](const MemoryLimit& limit) {
      return limit.bytes / static_cast<double>(limit.sharers);
    };
    if (own.bytes > 0 && (tightest.bytes == 0 || share(own) < share(tightest))) tightest = own;
  }
  // A job on one host grows there.
  if (tightest.sharers > 1 && tightest.sharers == std::ssize(workers))
    tightest.sharers = std::numeric_limits<std::int64_t>::max();
  return tightest;
}

std::optional<InputError> lack_of_memory(const job::Job& job, const job::Facts& facts,
                                         const WorkerPlan& plan, const MemoryLimit& limit) {
  if (fits(job, facts, plan, limit)) return std::nullopt;
  const std::string lack =
      concat("a worker's weights, gradients and optimizer state take ",
             describe_bytes(largest_state(job, facts, plan)), ", and ",
             limit.is_of_gpu               ? "its GPU has "
             : sharers_of(limit, plan) > 1 ? concat(sharers_of(limit, plan), " workers share ")
                                           : "its host has ",
             describe_bytes(limit.bytes));
  job::Job other = job;
  const auto would_fit = [&] {
    return fits(other, facts, with_replicas(other, plan, plan.mesh.replicas), limit);
  };
  for (const bool parity : {true, false}) {
    for (const auto& [partition, name] : {std::pair(job::Partitioned::optimizer, "optimizer"),
                                          std::pair(job::Partitioned::parameters, "parameters")}) {
      other.cluster.partition = partition;
      other.cluster.parity = parity;
      if (plan.mesh.replicas == 1 || job.data.kind == "loop" || !would_fit()) continue;
      if (partition == job.cluster.partition)
        return job.error_at("cluster.parity", lack + "; they would fit with false");
      return job.error_at("cluster.partition", concat(lack, "; they would fit with \"", name, '"',
                                                      parity ? "" : " and cluster.parity = false"));
    }
  }
  return job.error_at("cluster.workers",
                      concat(lack, "; use more ", limit.is_of_gpu ? "GPUs" : "hosts",
                             ", with cluster.partition = \"parameters\" or cluster.stages"));
}

bool can_resize(const job::Job& job, const job::Facts& facts, const WorkerPlan& plan, int replicas,
                const MemoryLimit& limit) {
  const WorkerPlan next = with_replicas(job, plan, replicas);
  for (int stage = 0; stage < plan.mesh.stages && next.partition.ranges != plan.partition.ranges;
       ++stage) {
    const MemoryUse use = memory_use(job, facts, next, stage);
    const double whole = use.in_flight + (next.partition.gathers ? 0 : use.weights);
    if (!fits(memory_use(job, facts, plan, stage).part + use.part + whole, next, limit))
      return false;
  }
  return fits(job, facts, next, limit);
}

std::int64_t fewest_workers_that_fit(const job::Job& job, const job::Facts& facts,
                                     const WorkerPlan& plan, const MemoryLimit& limit) {
  int replicas = plan.mesh.replicas;
  while (replicas > 1 &&
         can_resize(job, facts, with_replicas(job, plan, replicas), replicas - 1, limit))
    --replicas;
  return replicas * job.cluster.replica_size();
}

}  // namespace troupe::scheduler
