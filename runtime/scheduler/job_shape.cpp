#include "runtime/scheduler/job_shape.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "messages/text.hpp"
#include "runtime/job/suggest.hpp"
#include "runtime/plan/balance.hpp"
#include "runtime/plan/parity_groups.hpp"
#include "runtime/plan/schedule_timing.hpp"

namespace troupe::scheduler {
namespace {

constexpr std::int64_t most_micro_batches = 1'000'000;

void choose_micro_batch(const job::Job& job, const job::Facts& facts, JobShape& shape) {
  const Mesh& mesh = shape.plan.mesh;
  // The test set is cut by the same size, which a few samples to infer on must not make tiny.
  const std::int64_t batch = std::min(
      job.train.batch, std::max(facts.train_samples, job.train.infer ? facts.test_samples : 0));
  if (job.train.uses_tables() && !job.train.is_in(job::Mode::sync)) {
    shape.plan.micro_batch =
        job.train.is_in_lockstep() ? plan::divide_up(batch, mesh.replicas) : batch;
    shape.plan.cuts_evenly = true;
    if (job.train.micro_batch.value_or(batch) < shape.plan.micro_batch) {
      shape.notices.emplace_back(
          "train.micro_batch is ignored: it is for the collective trainer and the mode sync");
    }
    return;
  }
  const std::int64_t micro_batch = shape.plan.micro_batch =
      job.train.micro_batch.value_or(plan::default_micro_batch(batch, mesh));
  shape.plan.cuts_evenly = !job.train.micro_batch;
  if (plan::divide_up(std::max(batch, facts.test_samples), micro_batch) > most_micro_batches) {
    throw job.error_at("train.micro_batch", concat("cuts a batch or the test set into more than ",
                                                   most_micro_batches, " micro-batches"));
  }
  const std::int64_t busy_replicas = plan::divide_up(batch, micro_batch);
  if (busy_replicas >= mesh.replicas) return;
  const std::string idle =
      concat("a batch of ", batch, " in micro-batches of ", micro_batch, " has work for only ",
             busy_replicas, " of ", mesh.replicas, " replicas");
  if (job.train.steps_alone()) {
    throw job.error_at("train.average", "weights cannot be averaged: " + idle);
  }
  shape.notices.push_back(idle);
}

std::int64_t chunks_per_stage(const job::Cluster& cluster, JobShape& shape) {
  if (cluster.stages > 1 && cluster.schedule == Schedule::interleaved) {
    const std::int64_t given = std::ssize(cluster.net_map) / cluster.stages;
    return cluster.chunks.value_or(given > 0 ? given : 2);
  }
  if (cluster.chunks > 1) {
    shape.notices.emplace_back("cluster.chunks is ignored: it is for interleaved pipelines");
  }
  return 1;
}

/// How many layers each chunk has.
std::vector<std::int64_t> cut_model(const job::Job& job, const job::Facts& facts,
                                    std::int64_t per_stage) {
  const job::Cluster& cluster = job.cluster;
  const std::int64_t layers = std::ssize(facts.layers);
  const std::int64_t chunks = cluster.stages * per_stage;
  const std::string wanted = counted(cluster.stages, "stage") +
                             (per_stage > 1 ? concat(" of ", per_stage, " chunks") : "");
  if (chunks > layers) {
    throw job.error_at("cluster.stages", concat("the model has ", counted(layers, "layer"),
                                                ", too few for ", wanted));
  }
  if (cluster.stages == 1) return {layers};
  if (const std::vector<std::int64_t>& given = cluster.net_map; !given.empty()) {
    if (std::ssize(given) == chunks && std::reduce(given.begin(), given.end()) == layers)
      return given;
    throw job.error_at("cluster.net_map", concat("for ", wanted, " it must list ", chunks,
                                                 " layer counts that add up to ", layers, ", not [",
                                                 join(given), ']'));
  }

  std::vector<double> costs;
  for (const job::LayerFacts& layer : facts.layers) {
    double parameters = 0;
    for (const auto& entry : layer.parameters) parameters += static_cast<double>(entry.second);
    costs.push_back(cluster.balance == job::Balance::time ? layer.seconds : parameters);
  }
  return plan::balance(costs, static_cast<int>(chunks));
}

std::vector<Tie> find_ties(const job::Facts& facts, const std::vector<Chunk>& net_map) {
  std::map<std::string, std::vector<int>> users_of;
  for (const Chunk& chunk : net_map) {
    for (int layer = chunk.first_layer; layer < chunk.first_layer + chunk.layers; ++layer) {
      for (const auto& entry : facts.layers[layer].parameters) {
        users_of[entry.first].push_back(chunk.stage);
      }
    }
  }
  std::vector<Tie> ties;
  for (const auto& [name, users] : users_of) {
    const std::set holders(users.begin(), users.end());
    if (holders.size() == 1) continue;
    const std::vector<int> stages(holders.begin(), holders.end());
    auto tie = std::ranges::find(ties, stages, &Tie::stages);
    if (tie == ties.end()) tie = ties.insert(tie, {stages});
    tie->parameters.push_back({name, users});
  }
  return ties;
}

void check_watched_metric(const job::Job& job, const job::Facts& facts) {
  const std::string& best = job.checkpoint.best;
  if (facts.test_samples == 0 && (!best.empty() || job.train.patience)) {
    throw job.error_at(best.empty() ? "train.patience" : "checkpoint.best",
                       "needs a test set to evaluate on");
  }
  if (best.empty() && job.train.patience && std::ranges::count(facts.metrics, "loss") == 0) {
    throw job.error_at(
        "train.patience",
        "watches a metric 'loss', unless checkpoint.best names one of " + join(facts.metrics));
  }
  if (!best.empty() && std::ranges::count(facts.metrics, best) == 0) {
    throw job.error_at("checkpoint.best", job::not_one_of(best, facts.metrics));
  }
  if (facts.script && job.checkpoint.goal == job::Goal::automatic &&
      !job::matches({"", "*loss", "accuracy", "auc"}, best))
    throw job.error_at("checkpoint.best",
                       concat("is a high ", quote(best),
                              " better, or a low one? Set checkpoint.goal to max or min"));
}

/// A replica's share of a full batch, a short one or the test set is one of two sizes.
void check_schedules(const job::Job& job, const job::Facts& facts, const WorkerPlan& worker) {
  const plan::Pipeline pipeline = plan::pipeline_of(worker);
  const auto check = [&](std::int64_t samples, auto* schedule) {
    const std::int64_t micro_batches = plan::divide_up(samples, worker.micro_batch);
    for (const int replica : std::set{0, worker.mesh.replicas - 1}) {
      const plan::Span share = plan::share_of(micro_batches, worker.mesh.replicas, replica);
      plan::time_schedule(pipeline, plan::all_stages(schedule, pipeline, share));
    }
  };
  check(std::min(job.train.batch, facts.train_samples), plan::training_schedule);
  check(facts.train_samples % job.train.batch, plan::training_schedule);
  check(facts.test_samples, plan::evaluation_schedule);
}

}  // namespace

Partition partition_of(const job::Job& job, const Mesh& mesh, const std::vector<HostRun>& hosts) {
  const job::Cluster& cluster = job.cluster;
  if (!cluster.has_ranges()) return {};
  Partition partition{cluster.partition == job::Partitioned::none ? 1 : mesh.replicas};
  partition.gathers = cluster.partition == job::Partitioned::parameters && mesh.replicas > 1;
  if (cluster.parity && partition.ranges == mesh.replicas && !job.train.infer) {
    partition.parity_groups = plan::count_parity_groups(
        mesh, hosts.empty() ? std::vector<HostRun>{{.ranks_per_host = mesh.size()}} : hosts);
  }
  return partition;
}

JobShape shape_of(const job::Job& job, const job::Facts& facts, int workers) {
  if (job.train.trainer == job::Trainer::hogwild && workers > 1) {
    throw job.error_at("train.trainer", "hogwild has one worker");
  }
  JobShape shape{.notices = facts.notices};
  WorkerPlan& plan = shape.plan;
  plan.mesh = job::mesh_of(job.cluster, workers);
  // A single stage has no bubble to fill, and 1F1B keeps the fewest micro-batches in flight.
  if (plan.mesh.stages > 1) plan.schedule = job.cluster.schedule;
  plan.partition = partition_of(job, plan.mesh);
  plan.steps_alone = job.train.steps_alone();
  if (job.cluster.parity && !job.cluster.has_ranges()) {
    shape.notices.emplace_back(
        "cluster.parity is ignored: with no partition and no stages, each worker has all state");
  }
  choose_micro_batch(job, facts, shape);
  if (job.train.uses_tables()) check_tables(job, facts);
  if (!facts.tables.empty() && !job.model.init.empty() && job.checkpoint.from.empty()) {
    shape.notices.emplace_back(
        "model.init has no sparse tables, so they start empty; checkpoint.from would load a run's");
  }
  if (job.train.is_split()) plan.split = split_of(job, facts, workers);
  check_watched_metric(job, facts);
  if (job.train.eval_every && facts.test_samples == 0) {
    shape.notices.emplace_back("train.eval_every is ignored: there is no test set");
  }
  if (job.optimizer.warmup_steps > job::timeline_of(job, facts).last_step) {
    shape.notices.emplace_back("the run ends within optimizer.warmup_steps, below optimizer.lr");
  }

  int first_layer = 0;
  for (const std::int64_t layers : cut_model(job, facts, chunks_per_stage(job.cluster, shape))) {
    const int stage = static_cast<int>(plan.net_map.size()) % plan.mesh.stages;
    plan.net_map.push_back({first_layer, static_cast<int>(layers), stage,
                            plan.mesh.rank_at({.stage = stage}), plan.uses});
    for (const std::int64_t end = first_layer + layers; first_layer < end; ++first_layer) {
      plan.uses += std::ssize(facts.layers[first_layer].parameters);
    }
  }
  plan.ties = find_ties(facts, plan.net_map);
  check_schedules(job, facts, plan);
  return shape;
}

}  // namespace troupe::scheduler
