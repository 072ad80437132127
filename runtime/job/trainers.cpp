#include "runtime/job/trainers.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "messages/text.hpp"
#include "runtime/job/validate.hpp"

namespace troupe::job {
namespace {

std::string name_of(Trainer trainer) { return trainer_names.at(static_cast<std::size_t>(trainer)); }

std::int64_t workers_in(const std::vector<Stage>& stages) {
  return std::accumulate(stages.begin(), stages.end(), std::int64_t{0},
                         [](std::int64_t sum, const Stage& stage) { return sum + stage.workers; });
}

/// How many copies must come before this source's.
std::size_t depth_of(const Job& job, const std::string& source) {
  const auto& after = job.copy.after;
  std::vector<std::string> chain = {quote(source)};
  for (auto link = after.find(source); link != after.end(); link = after.find(link->second)) {
    chain.push_back(quote(link->second));
    if (std::ranges::count(chain, chain.back()) == 1) continue;
    throw job.error_at("copy.after", "has a cycle: " + join(chain, " after "));
  }
  return chain.size() - 1;
}

void validate_lists(const Job& job, const std::string& kind, const CopyLists& lists) {
  const std::string key = "copy." + kind + (lists.to.empty() ? "_from" : "_to");
  if (lists.from.size() != lists.to.size()) {
    throw job.error_at(
        key, concat("copy.", kind, "_from lists ", counted(std::ssize(lists.from), "name"),
                    " and copy.", kind, "_to ", lists.to.size(), ", but they pair by position"));
  }
  for (std::size_t pair = 0; pair < lists.to.size(); ++pair) {
    const std::string& name = lists.to[pair];
    if (name == lists.from[pair]) throw job.error_at(key, "copies " + quote(name) + " to itself");
    if (std::ranges::count(lists.to, name) > 1)
      throw job.error_at(key, "lists " + quote(name) + " twice");
    if (kind == "sparse" && !is_plain_name(name))
      throw job.error_at(key, quote(name) + not_a_plain_name);
  }
}

void validate_copy(const Job& job) {
  const Copy& copy = job.copy;
  validate_lists(job, "sparse", copy.sparse);
  validate_lists(job, "dense", copy.dense);
  validate_lists(job, "tensors", copy.tensors);
  const auto is_in = [](const CopyLists& lists, const auto& link) {
    return std::ranges::count(lists.from, link.first) > 0 &&
           std::ranges::count(lists.from, link.second) > 0;
  };
  for (const auto& link : copy.after) {
    depth_of(job, link.first);
    if (is_in(copy.sparse, link) || is_in(copy.dense, link) || is_in(copy.tensors, link)) continue;
    throw job.error_at("copy.after", concat(quote(link.first), " and ", quote(link.second),
                                            " are not two sources in one list of copies"));
  }
}

void validate_tables(const Job& job) {
  for (const auto& [name, table] : job.tables) {
    const std::string prefix = "tables." + name + '.';
    if (table.betas.size() != 2)
      throw job.error_at(prefix + "betas", "must be two numbers, as in [0.9, 0.999]");
    if (table.cvm == Cvm::off && table.vector_threshold > 0) {
      throw job.error_at(prefix + "vector_threshold",
                         "needs the counts that cvm = \"off\" does away with");
    }
  }
}

void validate_stages(const Job& job) {
  const Cluster& cluster = job.cluster;
  const bool offloads = job.train.trainer == Trainer::offload;
  if (cluster.stage.size() == 1)
    throw job.error_at("cluster.stage", "must list two or more stages");
  if (job.offload.layers.size() > 2)
    throw job.error_at("offload.layers", "must be the first and the last layer");
  if (cluster.workers < fewest_workers(job)) {
    throw job.error_at("cluster.workers",
                       concat("must be at least ", fewest_workers(job), ", as it counts ",
                              offloads ? "the service" : "the later stages' workers", " too"));
  }
  if (cluster.device.size() > 1)
    throw job.error_at("cluster.device", "must be one kind; a stage has its own");
  for (const Stage& stage : stages_of(job, cluster.workers)) {
    if (parse_device(stage.device)) continue;
    throw job.error_at(offloads ? "offload.device" : "cluster.stage",
                       quote(stage.device) + " is not one of auto, cpu, cuda, cuda:N");
  }
}

}  // namespace

void settle_trainer(Job& job, std::vector<std::string>& notices) {
  Cluster& cluster = job.cluster;
  if (!job.train.uses_tables()) job.tables.clear();
  if (job.train.trainer == Trainer::hogwild && cluster.workers > 1) {
    notices.emplace_back(
        "cluster.workers is ignored: hogwild has one process, with cluster.threads threads");
    cluster.workers = 1;
  }
  if (job.train.uses_servers() && cluster.shared_servers.empty() &&
      !job.origins.contains("cluster.servers")) {
    cluster.servers = 1;
  }
  if (!job.train.is_split() || job.origins.contains("cluster.workers")) return;
  cluster.workers = cluster.stage.empty() ? std::max<std::int64_t>(2, cluster.workers)
                                          : workers_in(cluster.stage);
}

void validate_trainer(const Job& job) {
  const Train& train = job.train;
  const Cluster& cluster = job.cluster;
  if (!train.uses_tables()) return;
  const auto refuse_if = [&](bool is_set, const std::string& key) {
    if (is_set)
      throw job.error_at(key,
                         "is for the collective trainer, and not for " + name_of(train.trainer));
  };
  if (train.reproducible && !train.is_in(Mode::sync)) {
    throw job.error_at("train.reproducible",
                       "is for the collective trainer, and for parameter_server in the mode sync");
  }
  refuse_if(train.steps_alone(), "train.average");
  refuse_if(cluster.stages > 1, "cluster.stages");
  refuse_if(cluster.shards > 1, "cluster.shards");
  refuse_if(cluster.recompute, "cluster.recompute");
  if (train.uses_servers() && (cluster.servers > 0) != cluster.shared_servers.empty()) {
    throw job.error_at(
        "cluster.servers",
        cluster.servers > 0
            ? "must be left out or 0, as cluster.shared_servers names the job's servers"
            : "must be at least 1, unless cluster.shared_servers names some");
  }
  if (!cluster.group.empty() && !is_plain_name(cluster.group)) {
    throw job.error_at("cluster.group", quote(cluster.group) + not_a_plain_name);
  }
  if (train.is_split()) validate_stages(job);
  validate_tables(job);
  validate_copy(job);
}

std::vector<Stage> stages_of(const Job& job, std::int64_t workers) {
  if (!job.train.is_split()) return {};
  std::vector<Stage> stages = job.cluster.stage;
  if (stages.empty()) stages = {{}, {1, job.offload.device}};
  // Readers take a GPU only if the job says so.
  if (stages.front().device == "auto") stages.front().device = job.cluster.device.front();
  if (stages.front().device == "auto") stages.front().device = "cpu";
  stages.front().workers += workers - workers_in(stages);
  return stages;
}

std::int64_t fewest_workers(const Job& job) {
  if (!job.train.is_split()) return job.cluster.replica_size();
  return 1 - stages_of(job, 0).front().workers;
}

std::string device_of(const Job& job, std::int64_t rank, std::int64_t workers) {
  std::int64_t end = 0;
  for (const Stage& stage : stages_of(job, workers)) {
    if (end += stage.workers; rank < end) return stage.device;
  }
  const std::string& device = job.cluster.device[rank % job.cluster.device.size()];
  const bool prefers_cpu = job.train.uses_tables() && job.train.trainer != Trainer::device_cache;
  return device == "auto" && prefers_cpu ? "cpu" : device;
}

std::map<std::string, std::int64_t> with_copies(const Job& job,
                                                std::map<std::string, std::int64_t> widths) {
  const CopyLists& copies = job.copy.sparse;
  for (std::size_t known = 0; std::exchange(known, widths.size()) != widths.size();) {
    for (std::size_t pair = 0; pair < copies.from.size(); ++pair) {
      if (widths.contains(copies.from[pair]))
        widths.emplace(copies.to[pair], widths[copies.from[pair]]);
    }
  }
  return widths;
}

std::vector<std::size_t> copy_order(const Job& job, const CopyLists& lists) {
  std::vector<std::size_t> order(lists.from.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](std::size_t pair) { return depth_of(job, lists.from[pair]); });
  return order;
}

}  // namespace troupe::job
