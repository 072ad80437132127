// What the Python package calls, as operators of LibTorch's dispatcher. So nothing here depends on
// the version of Python, and each call releases the GIL.

#include <algorithm>
#include <optional>

#include <nlohmann/json.hpp>
#include <torch/library.h>

#include "apps/python/session.hpp"
#include "runtime/checkpoint/store.hpp"
#include "runtime/cluster/launcher.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/job/validate.hpp"
#include "runtime/os/host.hpp"
#include "runtime/plan/random.hpp"
#include "runtime/script/start.hpp"
#include "runtime/training/compute/network.hpp"

namespace troupe::apps {
namespace {

using Names = std::vector<std::string>;
using Numbers = std::vector<std::int64_t>;
using Tensors = std::vector<at::Tensor>;
using script::TensorMap;

Session* session = nullptr;
std::optional<script::Start> start;

script::Turns& turns() { return session->context().turns; }
script::ScriptModel& model() { return session->context().model.value(); }

TensorMap map_of(const Names& names, const Tensors& tensors) {
  TensorMap map;
  for (std::size_t index = 0; index < names.size(); ++index) map[names[index]] = tensors.at(index);
  return map;
}

std::tuple<Names, Tensors> lists_of(const TensorMap& map) {
  Names names;
  Tensors tensors;
  for (const auto& [name, tensor] : map) {
    names.push_back(name);
    tensors.push_back(tensor);
  }
  return {names, tensors};
}

std::string read_job(const std::string& script, const Names& overrides) {
  const job::Job job = job::Script::parse(script).load(overrides).job;
  return nlohmann::json{
      {"output", job.output},
      {"seed", job.seed},
      {"device", job.cluster.device},
      {"may_use_gpus", job.cluster.transport != job::Transport::shm &&
                           job.cluster.transport != job::Transport::gloo},
      {"stages", job.cluster.stages},
      {"has_ranges", job.cluster.has_ranges()},
      {"gathers", job.cluster.partition == job::Partitioned::parameters},
      {"has_workers", job.origins.contains("cluster.workers")},
      {"is_alone", job.cluster.workers + job.cluster.spares == 1 && job.cluster.hosts.empty()},
      {"batch", job.train.batch},
      {"micro_batch", job.train.micro_batch.value_or(0)},
      {"epochs", job.train.epochs.value_or(0)},
      {"drop_last", job.data.drop_last.value_or(false)},
      {"reproducible", job.train.reproducible}}
      .dump();
}

/// The rank, the size, the local rank and the GPU; empty with no launcher.
Numbers read_launch(const std::string& scheduler) {
  const auto given = scheduler.empty()
                         ? std::nullopt
                         : std::optional(os::Endpoint::parse("--scheduler", scheduler));
  const cluster::Launch launch = cluster::read_launch(cluster::own_environment, given);
  return launch.launcher.empty() ? Numbers()
                                 : Numbers{launch.rank, launch.size, launch.local_rank, launch.gpu};
}

void open_session(const std::string& script, const Names& overrides, const Names& names,
                  const Tensors& values, const Numbers& kinds, const Numbers& layers,
                  at::Device device, bool has_stages, bool lends_gradients,
                  const std::string& partition, const at::Tensor& counters) {
  std::vector<script::ModelTensor> tensors;
  tensors.reserve(names.size());
  for (std::size_t index = 0; index < names.size(); ++index)
    tensors.push_back({names[index], values.at(index),
                       static_cast<training::KeptState::Kind>(kinds.at(index)),
                       static_cast<int>(layers.at(index))});
  for (std::size_t index = 0; const nlohmann::json& one : nlohmann::json::parse(partition)) {
    one.at("modules").get_to(tensors.at(index).modules);
    one.at("slots").get_to(tensors.at(index++).slots);
  }
  session = new Session(job::Script::parse(script), overrides, std::move(tensors), device,
                        has_stages, lends_gradients);
  session->context().counters = counters;
}

/// The fields of python/troupe/_native.py's `Turn`.
std::tuple<Numbers, double> serve() {
  const script::Turn& turn = turns().serve();
  const auto& [step, number, slice, first, is_last, is_filler] = turn.pass;
  const std::optional<WorkerPlan>& plan = session->context().plan;
  return {{static_cast<std::int64_t>(turn.kind), step, slice.start.epoch, slice.start.offset,
           slice.count, is_filler, static_cast<std::int64_t>(turn.seed >> 2), turn.layers.begin,
           turn.layers.end, plan ? plan->rank : 0, plan ? plan->mesh.size() : 1},
          turn.loss};
}

Numbers slice_after(std::int64_t epoch, std::int64_t offset, std::int64_t count) {
  const plan::Slice next = session->slice_after({{epoch, offset}, count});
  return {next.start.epoch, next.start.offset, next.count};
}

void log_figure(const std::string& name, double sum, double count) {
  session->context().compute->add_figure({name, sum, count});
}

Tensors hide_boundary(const Tensors& tensors) {
  Tensors hidden(tensors.size());
  std::ranges::transform(tensors, hidden.begin(), training::hide_boundary);
  return hidden;
}

void enter_module(std::int64_t number) {
  const script::ScriptCompute* compute = session->context().compute;
  if (compute && compute->exchange()) compute->exchange()->enter(static_cast<int>(number));
}

Tensors leave_module(std::int64_t number, Tensors outputs) {
  const script::ScriptCompute* compute = session->context().compute;
  if (compute && compute->exchange()) compute->exchange()->leave(static_cast<int>(number), outputs);
  return outputs;
}

std::tuple<Names, Tensors> read_newest(bool maps) {
  using enum script::ScriptModel::Memory;
  Names damage;
  const job::Path newest = checkpoint::find_checkpoint(session->job().output, damage);
  session->context().final_step = checkpoint::read_manifest(newest).step;
  return lists_of(model().read(newest, maps                                  ? mapped_file
                                       : session->job().cluster.has_ranges() ? fresh
                                                                             : own));
}

}  // namespace

// NOLINTBEGIN(performance-unnecessary-value-param)
TORCH_LIBRARY(troupe, library) {
  library.def("read_job", read_job);
  library.def("read_launch", read_launch);
  library.def("is_plain_name", [](const std::string& name) { return job::is_plain_name(name); });
  library.def("open", open_session);
  library.def("open_start",
              [] { return lists_of(start.emplace(session->job(), model()).stored_rest()); });
  library.def("stored_value", [](std::int64_t index) { return start.value().stored_value(index); });
  library.def("begin_start",
              [](const std::string& folder, const Names& names, const Tensors& tensors) {
                start.value().begin(folder, map_of(names, tensors));
              });
  library.def("write_start", [](std::int64_t index, const at::Tensor& value) {
    start.value().write(index, value);
  });
  library.def("finish_start", [] {
    start.value().finish();
    start.reset();
  });
  library.def("resident_bytes", os::resident_bytes);
  library.def("enter_module", enter_module);
  library.def("leave_module", leave_module);
  library.def("sees_checkpoints", [] {
    return std::filesystem::exists(job::RunFiles{session->job().output}.checkpoints());
  });
  library.def("read_newest", read_newest);
  library.def("checksums", [] { return model().checksums(session->job().cluster.has_ranges()); });
  library.def("catch_signals", [](std::int64_t supervisor) {
    session->catch_signals(static_cast<int>(supervisor));
  });
  library.def("join",
              [](const Names& words, const std::string& log) { session->join(words, log); });
  library.def("status", [] { return static_cast<std::int64_t>(session->status()); });
  library.def("has_final_state", [] { return session->context().has_final_state; });
  library.def("final_step", [] { return session->context().final_step; });
  library.def("close", [] { session->close(); });

  library.def("serve", serve);
  library.def("tensors", [] { return lists_of(turns().current().tensors); });
  library.def("answer", [](const Names& names, const Tensors& tensors) {
    turns().answer(map_of(names, tensors));
  });
  library.def("backward", [](const at::Tensor& loss, std::int64_t count, const Tensors& inputs) {
    session->context().compute->backward(loss, count, inputs);
  });
  library.def("log", log_figure);
  library.def("leave_loop", [] { session->leave_loop(); });
  library.def("fail", [](const std::string& cause, bool is_quit, bool keeps_state) {
    turns().fail({cause, is_quit, keeps_state});
  });

  library.def("samples_in", [](std::int64_t epoch, std::int64_t offset, std::int64_t count) {
    return session->samples_in({{epoch, offset}, count});
  });
  library.def("slice_after", slice_after);
  library.def("is_own_layer", [](std::int64_t layer) {
    return session->context().compute->is_own_layer(static_cast<int>(layer));
  });
  library.def("hide_boundary", hide_boundary);
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace troupe::apps
