#include "runtime/job/validate.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "messages/text.hpp"
#include "runtime/job/trainers.hpp"
#include "runtime/os/endpoint.hpp"

namespace troupe::job {
namespace {

void validate_text(const Job& job) {
  if (job.model.context && job.model.kind != "gpt2" && job.data.kind != "text") {
    throw job.error_at("model.context", "applies only to the model gpt2 and to text data");
  }
  if (job.data.validation > 0 && !job.data.test.empty()) {
    throw job.error_at("data.validation", "stands in for data.test; give only one of the two");
  }
}

void validate_train(const Job& job) {
  const Train& train = job.train;
  if (!train.epochs && !train.steps) {
    throw job.error_at("train.epochs", "is missing; give train.epochs, train.steps or both");
  }
  if (std::abs(train.class_axis.value_or(1)) != 1) {
    throw job.error_at("train.class_axis", "must be 1, as PyTorch has it, or -1 for the last");
  }
  if (train.micro_batch > train.batch) {
    throw job.error_at("train.micro_batch", concat("must be at most train.batch (", train.batch,
                                                   "), not ", *train.micro_batch));
  }
  if (train.reproducible && !train.micro_batch) {
    throw job.error_at("train.reproducible",
                       "needs train.micro_batch, which would otherwise follow the worker count");
  }
  if (train.reproducible && train.steps_alone()) {
    throw job.error_at("train.reproducible",
                       "needs train.average = \"gradients\": what replicas that step alone arrive "
                       "at depends on how many they are");
  }
}

void validate_outer(const Job& job) {
  const Outer& outer = job.outer;
  const std::int64_t round = job.train.average_every;
  if (outer.nesterov && outer.momentum == 0)
    throw job.error_at("outer.nesterov", "needs a momentum above 0");
  if (outer.fragments > round) {
    throw job.error_at("outer.fragments", concat("must be at most train.average_every (", round,
                                                 "), not ", outer.fragments));
  }
  if (outer.overlap > round / outer.fragments) {
    throw job.error_at(
        "outer.overlap",
        concat("must be at most train.average_every / outer.fragments (", round / outer.fragments,
               "), not ", outer.overlap, ": an exchange ends before the next begins"));
  }
}

void validate_wire(const Job& job) {
  const Train& train = job.train;
  if (train.wire != Wire::float32 && train.steps_alone())
    throw job.error_at("train.wire", "is for gradients; weights are averaged over outer.wire");
  if (!job.has_residuals()) return;
  const auto refuse_if = [&](bool is_set, const char* cause) {
    if (is_set) throw job.error_at(train.steps_alone() ? "outer.wire" : "train.wire", cause);
  };
  refuse_if(train.uses_tables(), "is for the collective trainer");
  refuse_if(
      train.reproducible,
      "does not go with train.reproducible: what is rounded depends on the number of replicas");
  refuse_if(job.cluster.has_ranges(), "does not go with cluster.partition or cluster.parity");
  refuse_if(job.cluster.shards > 1,
            "does not go with cluster.shards, which would round the weights that they all hold "
            "each in their own way");
}

void validate_options(const Job& job, const OptimizerOptions& options, const std::string& prefix) {
  if (options.betas.size() != 2) {
    throw job.error_at(prefix + "betas", "must be two numbers, as in [0.9, 0.999]");
  }
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    throw job.error_at(prefix + "nesterov", "needs a momentum above 0 and no dampening");
  }
}

void validate_optimizer(const Job& job) {
  const Optimizer& optimizer = job.optimizer;
  validate_options(job, optimizer.options, "optimizer.");
  for (std::size_t index = 0; index < optimizer.groups.size(); ++index) {
    const std::string prefix = concat("optimizer.groups[", index, "].");
    if (optimizer.groups[index].match.empty()) throw job.error_at(prefix + "match", "is empty");
    validate_options(job, optimizer.groups[index].options, prefix);
  }
  if (optimizer.min_lr > optimizer.options.lr) {
    throw job.error_at("optimizer.min_lr",
                       concat("must be at most optimizer.lr (", optimizer.options.lr, "), not ",
                              optimizer.min_lr));
  }
}

void validate_devices(const Job& job) {
  const Cluster& cluster = job.cluster;
  const auto error = [&](const std::string& cause) {
    return job.error_at("cluster.device", cause);
  };
  if (cluster.device.size() != 1 && std::ssize(cluster.device) != cluster.workers) {
    throw error(concat("lists ", counted(std::ssize(cluster.device), "device"), " for ",
                       counted(cluster.workers, "worker")));
  }
  const auto first = parse_device(cluster.device.front());
  for (const std::string& text : cluster.device) {
    const auto device = parse_device(text);
    if (!device) throw error(quote(text) + " is not one of auto, cpu, cuda, cuda:N");
    if (device->kind != first->kind) throw error("all workers must have the same kind of device");
  }
  const bool cpu_transport =
      cluster.transport == Transport::shm || cluster.transport == Transport::gloo;
  if (first->kind == DeviceName::Kind::cuda && cpu_transport) {
    throw job.error_at("cluster.transport", "GPUs communicate through nccl");
  }
  if (first->kind == DeviceName::Kind::cpu && cluster.transport == Transport::nccl) {
    throw job.error_at("cluster.transport", "nccl needs GPUs, but cluster.device is cpu");
  }
}

void validate_endpoints(const Job& job, const std::string& key,
                        const std::vector<std::string>& hosts, const std::string& whose) {
  constexpr std::size_t most_hosts = 4096;
  const auto error = [&](const std::string& cause) { return job.error_at(key, cause); };
  if (hosts.size() > most_hosts) throw error(concat("may list at most ", most_hosts));
  std::set<std::string> seen;
  for (const std::string& host : hosts) {
    os::Endpoint agent;
    try {
      agent = os::Endpoint::parse("", host);
    } catch (const InputError& cause) {
      throw error(cause.what());
    }
    if (agent.port == 0) throw error(concat(quote(host), ": ", whose, " port cannot be 0"));
    if (!seen.insert(agent.to_string()).second) throw error("lists " + quote(host) + " twice");
  }
}

void validate_ports(const Job& job) {
  const std::vector<std::int64_t>& range = job.cluster.ports;
  if (!range.empty() && (range.size() != 2 || range.front() > range.back()))
    throw job.error_at("cluster.ports", "must be the first and the last, as in [29410, 29419]");
}

void validate_roles(const Job& job) {
  for (const auto& [role, count] : job.cluster.roles) {
    if (!is_plain_name(role)) throw job.error_at("cluster.roles", quote(role) + not_a_plain_name);
    for (const char* own : {worker_role, spare_role, sampler_role, server_role, "scheduler",
                            "agent", "local", "auto"}) {
      if (role == own) throw job.error_at("cluster.roles", quote(role) + " is one of Troupe's own");
    }
  }
}

void validate_mesh(const Job& job) {
  const Cluster& cluster = job.cluster;
  if (cluster.workers % cluster.replica_size() != 0) {
    throw job.error_at("cluster.workers",
                       concat("must be a multiple of cluster.stages x cluster.shards (",
                              cluster.replica_size(), "), not ", cluster.workers));
  }
}

void validate_partition(const Job& job) {
  if (!job.cluster.has_ranges()) return;
  const char* key =
      job.cluster.partition == Partitioned::none ? "cluster.parity" : "cluster.partition";
  if (job.train.uses_tables())
    throw job.error_at(
        key, "is for the collective trainer; the others divide their tables among servers");
  if (job.train.steps_alone())
    throw job.error_at(
        key, "needs train.average = \"gradients\": a replica that steps alone needs all state");
  if (job.data.kind == "loop")
    throw job.error_at(key,
                       "does not go with a loop of your own, which steps its optimizer itself; "
                       "register a model instead");
}

void validate_report(const Job& job) {
  const Report& report = job.report;
  if (!report.labels.empty() && report.labels.size() != report.fetch.size()) {
    throw job.error_at("report.labels",
                       concat("lists ", counted(std::ssize(report.labels), "label"), " for the ",
                              counted(std::ssize(report.fetch), "tensor"), " of report.fetch"));
  }
  const std::vector<std::int64_t>& range = report.trace;
  if (range.size() > 2 || (!range.empty() && range.front() > range.back())) {
    throw job.error_at("report.trace", "must be the first and the last step, as in [100, 110]");
  }
  try {
    if (!report.http.empty()) os::Endpoint::parse("", report.http);
  } catch (const InputError& cause) {
    throw job.error_at("report.http", cause.what());
  }
}

void validate_dump(const Job& job) {
  constexpr std::int64_t most_files_a_worker = 256;
  const Dump& dump = job.dump;
  if (!dump.name.empty() && !is_plain_name(dump.name)) {
    throw job.error_at("dump.name", quote(dump.name) + not_a_plain_name);
  }
  if (dump.files > most_files_a_worker * job.cluster.workers) {
    throw job.error_at("dump.files", concat("must be at most ", most_files_a_worker,
                                            " for each worker, not ", dump.files));
  }
}

void validate_losses(const Job& job) {
  const std::vector<NamedLoss>& losses = job.train.losses;
  for (std::size_t index = 0; index < losses.size(); ++index) {
    const std::string key = concat("train.losses[", index, "].name");
    const std::string& name = losses[index].name;
    if (!is_plain_name(name)) throw job.error_at(key, quote(name) + not_a_plain_name);
    if (std::ranges::count(losses, name, &NamedLoss::name) > 1) {
      throw job.error_at(key, quote(name) + " names two losses");
    }
  }
}

}  // namespace

void validate(const Job& job) {
  validate_text(job);
  validate_train(job);
  validate_optimizer(job);
  validate_outer(job);
  validate_devices(job);
  validate_endpoints(job, "cluster.hosts", job.cluster.hosts, "an agent's");
  validate_endpoints(job, "cluster.shared_servers", job.cluster.shared_servers, "a server's");
  validate_ports(job);
  validate_roles(job);
  validate_mesh(job);
  validate_partition(job);
  validate_wire(job);
  validate_trainer(job);
  validate_observing(job);
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  });
}

std::optional<DeviceName> parse_device(std::string_view text) {
  if (text == "auto") return DeviceName{DeviceName::Kind::automatic};
  if (text == "cpu") return DeviceName{DeviceName::Kind::cpu};
  if (text == "cuda") return DeviceName{DeviceName::Kind::cuda};
  constexpr std::string_view prefix = "cuda:";
  if (!text.starts_with(prefix)) return std::nullopt;
  int ordinal = -1;
  const auto parsed = std::from_chars(text.begin() + prefix.size(), text.end(), ordinal);
  if (parsed.ptr != text.end() || ordinal < 0) return std::nullopt;
  return DeviceName{DeviceName::Kind::cuda, ordinal};
}

void settle_inference(Job& job, std::vector<std::string>& notices) {
  Train& train = job.train;
  if (!train.infer) return;
  if (train.steps || train.epochs > 1) {
    notices.emplace_back(
        "train.epochs and train.steps are ignored: train.infer makes one pass over data.train");
  }
  if (job.checkpoint.from.empty() && job.model.init.empty() && job.model.path.empty() &&
      job.model.plugin.empty()) {
    notices.emplace_back("train.infer has no trained weights; give checkpoint.from or model.init");
  }
  train.epochs = 1;
  train.steps.reset();
  train.eval_every.reset();
  train.patience.reset();
  train.average_every = 1;
  train.average = Average::gradients;
  train.wire = Wire::float32;
  job.outer = {};
  job.data.shuffle = false;
  job.data.drop_last.reset();
  job.checkpoint.best.clear();
}

void validate_observing(const Job& job) {
  validate_report(job);
  validate_dump(job);
  validate_losses(job);
}

}  // namespace troupe::job
