// What a probe does with tensors. Its timing is in probe_time.cpp.

#include "runtime/worker/watch/probe.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include <ATen/ops/scalar_tensor.h>

#include "runtime/data/feeder.hpp"
#include "runtime/plan/random.hpp"
#include "runtime/worker/trainer.hpp"
#include "runtime/worker/watch/names.hpp"

namespace troupe::watch {
namespace {

bool lists(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool has_rows(const at::Tensor& tensor, std::int64_t rows) {
  return tensor.defined() && tensor.dim() > 0 && tensor.size(0) == rows;
}

}  // namespace

Probe::Probe(Watcher& watcher, Variables variables, std::function<void()> await_device)
    : watcher_(watcher),
      job_(watcher.job_),
      variables_(std::move(variables)),
      await_device_(std::move(await_device)),
      thread_(watcher.threads_++),
      sees_tensors_(sees_tensors(job_)) {}

void Probe::begin_step(Step step) {
  const job::Report& report = job_.report;
  step_ = step;
  is_tracing_ =
      !report.trace.empty() && step >= report.trace.front() && step <= report.trace.back();
  is_timing_ = report.debug || is_tracing_;
  is_fetching_ = !report.fetch.empty() && step % report.every == 0 && watcher_.post_.speaks;
  dumps_variables_ = !job_.dump.parameters.empty() && step % job_.dump.every == 0;
  if (!is_timing_) return;
  stopwatch_.restart();
  step_start_ = stopwatch_.last_turn();
}

void Probe::begin_pass(const Samples& samples) {
  if (!sees_tensors_) return;
  pass_ = OpenPass{samples};
  if (!samples.batch) return;
  for (const auto& [name, tensor] : *samples.batch) see(name, tensor, pass_->batch_fields);
}

void Probe::see_lookups(const NamedTensors& inputs) {
  if (!pass_) return;
  for (const models::Lookup& lookup : watcher_.model_.lookups) {
    const auto rows = inputs.find(lookup.table);
    if (rows != inputs.end()) see(lookup.table, rows->second, pass_->fields);
  }
}

void Probe::see_layer(int layer, const NamedTensors& inputs, const NamedTensors& outputs) {
  if (is_timing_) time_backward(layer, inputs, outputs);
  if (!pass_) return;
  const std::vector<models::LayerRecipe>& layers = watcher_.model_.layers;
  const bool is_last = layer + 1 == std::ssize(layers);
  pass_->reaches_end |= is_last;
  for (const auto& [name, tensor] : outputs) {
    if (is_last && !has_field(name)) see(name, tensor, pass_->fields);
    see(output_name(layers[layer].name, name), tensor, pass_->fields);
    if (is_last && job_.train.infer && has_rows(tensor, pass_->samples.slice.count)) {
      pass_->outputs.emplace(name, tensor);
    }
  }
}

void Probe::see_loss(const models::Tally& loss) {
  if (pass_) check(loss_name, loss.sum);
}

void Probe::see(const std::string& name, const at::Tensor& tensor,
                std::map<std::string, Values>& kept) {
  if (!tensor.defined()) return;
  check(name, tensor);
  if (is_fetching_ && pass_->samples.opens_step) fetch(name, tensor);
  if (!lists(job_.dump.fields, name)) return;
  if (const std::int64_t rows = pass_->samples.slice.count; !has_rows(tensor, rows)) {
    throw worker::JobError(concat("dump.fields: ", quote(name), " has shape [",
                                  join(tensor.sizes()), "] at step ", step_, ", for ",
                                  counted(rows, "instance")));
  }
  kept.emplace(name, values_of(name, tensor));
}

void Probe::check(const std::string& name, const at::Tensor& tensor) {
  if (job_.report.check_nan.empty()) return;
  const auto [checked, is_new] = is_checked_.try_emplace(name);
  if (is_new) checked->second = picks(job_.report.check_nan, name);
  if (!checked->second) return;
  if (const std::string fault = first_fault_in(tensor); !fault.empty()) {
    // What was fetched on the way may well show the cause.
    show_readings();
    throw worker::JobError(concat(quote(name), " holds ", fault, " on rank ", watcher_.post_.rank,
                                  " at step ", step_, " (report.check_nan)"));
  }
}

void Probe::fetch(const std::string& name, const at::Tensor& tensor) {
  const job::Report& report = job_.report;
  for (std::size_t place = 0; place < report.fetch.size(); ++place) {
    if (report.fetch[place] != name) continue;
    const std::string& label = report.labels.empty() ? name : report.labels[place];
    readings_.push_back(values_of(name, tensor).fetched(step_, label));
  }
}

Values Probe::values_of(const std::string& name, const at::Tensor& tensor) const {
  const bool are_keys =
      std::ranges::count(watcher_.model_.lookups, name, &models::Lookup::field) > 0;
  return Values(tensor, are_keys ? Values::Meaning::keys : Values::Meaning::numbers);
}

bool Probe::has_field(const std::string& name) const {
  return std::ranges::count(watcher_.source_.fields(), name, &data::Field::name) > 0;
}

void Probe::end_pass() {
  if (!pass_) return;
  OpenPass pass = *std::exchange(pass_, std::nullopt);
  const std::vector<std::string>& dumped = job_.dump.fields;
  // The batch's own fields go on one line with the model's outputs.
  const bool dumps_batch = pass.reaches_end && std::ranges::any_of(dumped, [&](const auto& name) {
                             return has_field(name);
                           });
  if (!watcher_.post_.speaks || (pass.fields.empty() && pass.outputs.empty() && !dumps_batch))
    return;

  // A later stage reads what it needs for itself, so that watching changes no transfer.
  NamedTensors batch;
  if (!pass.samples.batch && (dumps_batch || has_field(id_name))) {
    batch = data::read_batch(watcher_.source_, pass.samples.slice, pass.samples.shuffle_seed);
    pass.samples.batch = &batch;
    for (const auto& [name, tensor] : batch) {
      if (lists(dumped, name)) pass.batch_fields.emplace(name, values_of(name, tensor));
    }
  }
  if (dumps_batch) pass.fields.merge(pass.batch_fields);
  const std::vector<std::string> ids = ids_of(pass.samples);
  if (!pass.fields.empty()) dump_fields(pass, ids);
  if (!pass.outputs.empty()) predict(pass, ids);
}

std::vector<std::string> Probe::ids_of(const Samples& samples) const {
  const plan::Slice& slice = samples.slice;
  std::vector<std::string> ids(slice.count);
  if (has_field(id_name)) {
    const at::Tensor& field = samples.batch->at(id_name);
    const std::optional<Values> numbers =
        field.scalar_type() == at::kByte ? std::nullopt : std::optional(Values(field));
    for (std::int64_t row = 0; row < slice.count; ++row) {
      if (numbers) numbers->append_row(ids[row], row, ',');
      if (!numbers) ids[row] = text_in(field, row);
    }
    return ids;
  }
  std::vector<std::int64_t> indices(slice.count);
  std::iota(indices.begin(), indices.end(), slice.start.offset);
  if (samples.shuffle_seed) {
    watcher_.source_.shuffle(*samples.shuffle_seed, slice.start.epoch, indices);
  }
  for (std::int64_t row = 0; row < slice.count; ++row) ids[row] = std::to_string(indices[row]);
  return ids;
}

bool Probe::is_sampled(const std::string& id) const {
  const job::Dump& dump = job_.dump;
  if (dump.one_in == 1) return true;
  const std::uint64_t draw =
      dump.sampling == job::Sampling::hash
          ? plan::hash_of(id)
          : plan::hash_of(std::to_string(job_.seed) + ' ' + std::to_string(step_) + ' ' + id);
  return draw % dump.one_in == 0;
}

void Probe::dump_fields(const OpenPass& pass, const std::vector<std::string>& ids) {
  const bool is_simple = job_.dump.simple;
  std::vector<std::pair<std::string, const Values*>> columns;  // each with what precedes it
  for (const std::string& name : job_.dump.fields) {
    const auto field = pass.fields.find(name);
    if (field == pass.fields.end()) continue;
    const std::string lead = !is_simple
                                 ? concat('\t', printable(name), ':', field->second.width(), ':')
                             : columns.empty() ? ""
                                               : "\t";
    columns.emplace_back(lead, &field->second);
  }
  std::string lines;
  for (std::int64_t row = 0; row < std::ssize(ids); ++row) {
    if (!is_sampled(ids[row])) continue;
    if (!is_simple) lines += ids[row];
    for (const auto& [lead, values] : columns) {
      values->append_row(lines += lead, row, is_simple ? ' ' : ',');
    }
    lines += '\n';
  }
  watcher_.dumps_->write(lines);
}

void Probe::predict(const OpenPass& pass, const std::vector<std::string>& ids) {
  // They share a connection with the heartbeats, so no message may be long.
  constexpr std::size_t message_bytes = 1 << 20;
  Predictions part{.heading = id_name, .first = pass.samples.slice.start.offset};
  for (const auto& output : pass.outputs) part.heading += '\t' + printable(output.first);
  for (std::int64_t row = 0; row < std::ssize(ids); ++row) {
    part.lines += ids[row];
    for (const auto& output : pass.outputs) output.second.append_row(part.lines += '\t', row, ',');
    part.lines += '\n';
    ++part.count;
    if (part.lines.size() < message_bytes && row + 1 < std::ssize(ids)) continue;
    watcher_.post_.observe({part.to_reading(step_)});
    part.first += std::exchange(part.count, 0);
    part.lines.clear();
  }
}

void Probe::check_variables() {
  if (job_.report.check_nan.empty()) return;
  for (const auto& [name, value] : variables_.values) check(name, value);
  for (const auto& [name, gradient] : variables_.gradients) check(gradient_name(name), gradient);
}

void Probe::see_result(std::optional<double> loss, std::int64_t count) {
  if (!is_fetching_ && !dumps_variables_) return;
  const bool tells_loss = watcher_.post_.rank == 0 || !job_.train.is_in_lockstep();
  if (is_fetching_ && tells_loss && loss) fetch(loss_name, at::scalar_tensor(*loss, at::kFloat));
  for (const auto& [name, gradient] : variables_.gradients) {
    see_variable(gradient_name(name), gradient, std::max<std::int64_t>(1, count));
  }
}

void Probe::see_variable(const std::string& name, const at::Tensor& tensor, std::int64_t divisor) {
  const bool is_fetched = is_fetching_ && watcher_.post_.leads && lists(job_.report.fetch, name);
  const bool is_dumped = dumps_variables_ && picks(job_.dump.parameters, name);
  if (!is_fetched && !is_dumped) return;
  const at::Tensor value = divisor == 1 ? tensor : tensor.div(divisor);
  if (is_fetched) fetch(name, value);
  if (!is_dumped) return;
  std::string line = concat('(', watcher_.post_.rank, ',', step_, ',', printable(name), ')');
  Values(value).append_all(line);
  watcher_.dumps_->write(line += '\n');
}

void Probe::end_step() {
  if (is_fetching_ || dumps_variables_) {
    for (const auto& [name, value] : variables_.values) see_variable(name, value, 1);
  }
  if (is_timing_) report_time(1);
  show_readings();
}

void Probe::pause_step() {
  if (is_timing_) report_time(0);
  show_readings();
}

void Probe::show_readings() {
  if (!readings_.empty()) watcher_.post_.observe(std::exchange(readings_, {}));
}

}  // namespace troupe::watch
