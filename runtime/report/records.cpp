#include "runtime/report/records.hpp"

#include <cmath>

#include <nlohmann/json.hpp>

#include "messages/version.hpp"

namespace troupe::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr int metrics_format = 1;
constexpr int members_format = 1;

std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json record_of(const events::Planned& planned, double now) {
  return {{"event", "start"},
          {"time", now},
          {"format", metrics_format},
          {"version", version()},
          {"generation", planned.generation},
          {"workers", planned.plan.mesh.size()},
          {"micro_batch", planned.plan.micro_batch},
          {"last_step", planned.last_step}};
}

Json record_of(const events::Stepped& stepped, double /*now*/) {
  const StepReport& report = stepped.report;
  Json record = {{"event", "step"},
                 {"time", report.time},
                 {"step", report.step},
                 {"epoch", stepped.epoch},
                 {"loss", report.loss},
                 {"lr", stepped.learning_rate},
                 {"samples", stepped.samples},
                 {"gradient_norm", report.gradient_norm},
                 {"idle", std::round(report.idle_share * 1000) / 1000}};
  if (report.outcome != StepOutcome::applied) {
    record["skipped"] = report.outcome == StepOutcome::skipped_empty ? "empty" : "non_finite";
  }
  return record;
}

Json record_of(const events::Evaluated& evaluated, double /*now*/) {
  Json record = {{"event", "eval"},
                 {"time", evaluated.time},
                 {"step", evaluated.step},
                 {"epoch", evaluated.epoch},
                 {"samples", evaluated.samples}};
  for (const Total& total : evaluated.totals) record.emplace(total.name, total.mean());
  return record;
}

Json record_of(const events::MemberLost& lost, double now) {
  return {{"event", "member_lost"},       {"time", now},
          {"role", lost.row.member.role}, {"rank", lost.row.rank},
          {"host", lost.row.member.host}, {"pid", lost.row.member.pid},
          {"cause", lost.cause}};
}

Json record_of(const events::Notice& notice, double now) {
  return {{"event", "notice"}, {"time", now}, {"text", notice.text}};
}

Json record_of(const events::Sample& sample, double now) {
  return {{"event", "sample"}, {"time", now}, {"text", sample.text}};
}

Json record_of(const events::Ended& ended, double now) {
  const char* name = ended.status == ExitStatus::done      ? "done"
                     : ended.status == ExitStatus::stopped ? "stopped"
                                                           : "failed";
  Json record = {{"event", name}, {"time", now}, {"step", ended.step}};
  if (!ended.reason.empty()) record["cause"] = ended.reason;
  return record;
}

Json row_of(const Member& member, int rank) {
  return {{"role", member.role}, {"rank", rank}, {"host", member.host}, {"pid", member.pid}};
}

}  // namespace

std::string metrics_line(const events::Event& event, double now) {
  return dump(std::visit([&](const auto& one) { return record_of(one, now); }, event));
}

std::string members_document(const SchedulerInfo& scheduler, const events::Planned& planned) {
  Json members = Json::array({row_of(scheduler.member, 0)});
  for (const RankedMember& row : planned.members) {
    const Coordinate at = planned.plan.mesh.coordinate_of(row.rank);
    Json entry = row_of(row.member, row.rank);
    entry.update({{"replica", at.replica}, {"stage", at.stage}, {"shard", at.shard}});
    members.push_back(std::move(entry));
  }
  return dump({{"format", members_format},
               {"generation", planned.generation},
               {"scheduler", scheduler.address},
               {"members", members}},
              2);
}

}  // namespace troupe::report
