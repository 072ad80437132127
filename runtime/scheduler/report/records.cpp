#include "runtime/scheduler/report/records.hpp"

#include <cmath>
#include <fstream>

#include <nlohmann/json.hpp>

#include "messages/version.hpp"
#include "runtime/worker/watch/readings.hpp"

namespace troupe::report {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr int members_format = 1;

std::string dump(const OrderedJson& json, int indent = -1) {
  return json.dump(indent, ' ', false, OrderedJson::error_handler_t::replace) + '\n';
}

OrderedJson record_of(const events::Planned& planned, double now) {
  return {{"event", "start"},
          {"time", now},
          {"format", metrics_format},
          {"version", version()},
          {"generation", planned.generation},
          {"workers", planned.plan.mesh.size()},
          {"micro_batch", planned.plan.micro_batch},
          {"from_step", planned.step},
          {"last_step", planned.last_step}};
}

OrderedJson record_of(const events::Stepped& stepped, double /*now*/) {
  const StepReport& report = stepped.report;
  OrderedJson record = {{"event", "step"},
                        {"time", report.time},
                        {"step", report.step},
                        {"epoch", stepped.epoch},
                        {"loss", report.loss},
                        {"lr", stepped.learning_rate},
                        {"samples", stepped.samples},
                        {"gradient_norm", report.gradient_norm},
                        {"idle", std::round(report.idle_share * 1000) / 1000},
                        {"wire_bytes", report.wire_bytes}};
  if (report.seconds > 0) record["seconds"] = std::round(report.seconds * 1e6) / 1e6;
  for (const Total& part : report.losses) record["losses"][part.name] = part.mean();
  if (report.outcome != StepOutcome::applied) {
    record["skipped"] = report.outcome == StepOutcome::skipped_empty ? "empty" : "non_finite";
  }
  return record;
}

OrderedJson record_of(const events::Evaluated& evaluated, double /*now*/) {
  OrderedJson record = {{"event", "eval"},
                        {"time", evaluated.time},
                        {"step", evaluated.step},
                        {"epoch", evaluated.epoch},
                        {"samples", evaluated.samples}};
  for (const Total& total : evaluated.totals) record.emplace(total.name, total.mean());
  return record;
}

OrderedJson record_of(const events::Saved& saved, double now) {
  std::uint64_t bytes = 0;
  for (const CheckpointPart& part : saved.parts) bytes += part.bytes;
  return {{"event", "checkpoint"}, {"time", now},           {"step", saved.step},
          {"bytes", bytes},        {"best", saved.is_best}, {"stall_seconds", saved.stall_seconds}};
}

OrderedJson departure(const char* event, const RankedMember& row, const std::string& cause,
                      double now) {
  return {{"event", event},          {"time", now},
          {"role", row.member.role}, {"rank", row.rank},
          {"host", row.member.host}, {"pid", row.member.pid},
          {"cause", cause}};
}

OrderedJson record_of(const events::MemberLost& lost, double now) {
  return departure("member_lost", lost.row, lost.cause, now);
}

OrderedJson record_of(const events::MemberLeft& left, double now) {
  return departure("member_left", left.row, left.cause, now);
}

OrderedJson record_of(const events::Recovered& recovered, double now) {
  return {{"event", "recovered"},
          {"time", now},
          {"generation", recovered.generation},
          {"step", recovered.step},
          {"workers", recovered.workers},
          {"from", recovered.from_checkpoint ? "checkpoint" : "memory"},
          {"seconds", recovered.seconds},
          {"cause", recovered.cause}};
}

OrderedJson record_of(const events::Notice& notice, double now) {
  return {{"event", "notice"}, {"time", now}, {"text", notice.text}};
}

OrderedJson record_of(const events::Sample& sample, double now) {
  return {{"event", "sample"}, {"time", now}, {"text", sample.text}};
}

OrderedJson record_of(const events::Ended& ended, double now) {
  OrderedJson record = {{"event", name_of(ended.status)}, {"time", now}, {"step", ended.step}};
  if (!ended.reason.empty()) record["cause"] = ended.reason;
  return record;
}

OrderedJson record_of(const watch::Timings& timings) {
  OrderedJson record = {{"steps", timings.steps}};
  for (std::size_t work = 0; work < watch::work_names.size(); ++work)
    record[watch::work_names.at(work)] = timings.by_work.at(work);
  OrderedJson& layers = record["layers"] = OrderedJson::array();
  for (const watch::Timings::Layer& layer : timings.layers) {
    layers.push_back(
        {{"name", layer.name}, {"forward", layer.forward}, {"backward", layer.backward}});
  }
  return record;
}

std::string lines_of(const events::Observed& observed, double now) {
  std::string lines;
  for (const Reading& reading : observed.readings) {
    const bool is_fetch = reading.kind == Reading::Kind::fetch;
    if (!is_fetch && reading.kind != Reading::Kind::timing) continue;
    OrderedJson record = {{"event", is_fetch ? "fetch" : "timing"},
                          {"time", now},
                          {"step", reading.step},
                          {"rank", observed.rank}};
    record.update(is_fetch ? OrderedJson{{"label", reading.name}, {"values", reading.values}}
                           : record_of(watch::Timings::from(reading)));
    lines += dump(record);
  }
  return lines;
}

OrderedJson row_of(const Member& member, int rank) {
  return {{"role", member.role},
          {"rank", rank},
          {"host", member.host},
          {"address", member.site.address},
          {"pid", member.pid}};
}

}  // namespace

std::string name_of(ExitStatus status) {
  return status == ExitStatus::done ? "done" : status == ExitStatus::stopped ? "stopped" : "failed";
}

std::string json_string(const std::string& text) {
  return OrderedJson(text).dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

std::string as_utf8(const std::string& text) {
  return OrderedJson::parse(json_string(text)).get<std::string>();
}

std::string metrics_line(const events::Event& event, double now) {
  if (const auto* observed = std::get_if<events::Observed>(&event)) return lines_of(*observed, now);
  const auto line_of = [&](const auto& one) -> std::string {
    if constexpr (requires { record_of(one, now); }) {
      return dump(record_of(one, now));
    } else {
      return "";
    }
  };
  return std::visit(line_of, event);
}

std::string members_document(const SchedulerInfo& scheduler, const events::Planned& planned) {
  OrderedJson members = OrderedJson::array({row_of(scheduler.member, 0)});
  for (const RankedMember& row : planned.members) {
    const Coordinate at = planned.plan.place_of(row.rank);
    OrderedJson entry = row_of(row.member, row.rank);
    entry.update({{"replica", at.replica}, {"stage", at.stage}, {"shard", at.shard}});
    members.push_back(std::move(entry));
  }
  for (const RankedMember& row : planned.others) members.push_back(row_of(row.member, row.rank));
  OrderedJson document = {{"format", members_format},
                          {"generation", planned.generation},
                          {"scheduler", scheduler.address},
                          {"members", members}};
  if (!scheduler.key_file.empty()) document["key_file"] = scheduler.key_file;
  return dump(document, 2);
}

std::optional<StoredMembers> read_members(const std::filesystem::path& file) {
  try {
    const OrderedJson document = OrderedJson::parse(std::ifstream(file));
    const OrderedJson& scheduler = document.at("members").at(0);
    return StoredMembers{document.at("generation"), document.at("scheduler"),
                         document.value("key_file", ""), scheduler.at("host"), scheduler.at("pid")};
  } catch (const OrderedJson::exception&) {
    return std::nullopt;
  }
}

}  // namespace troupe::report
