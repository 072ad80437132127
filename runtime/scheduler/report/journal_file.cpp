#include <fstream>

#include <nlohmann/json.hpp>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/host.hpp"
#include "runtime/scheduler/report/run_folder.hpp"

namespace troupe::report {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr int journal_format = 1;

}  // namespace

void write_journal(const os::Path& file, const Journal& journal) {
  OrderedJson members = OrderedJson::array();
  for (const auto& [member, carries_state] : journal.members) {
    members.push_back({{"id", member.id},
                       {"host", member.host},
                       {"machine", member.site.machine},
                       {"agent", member.site.agent},
                       {"pid", member.pid},
                       {"carries_state", carries_state}});
  }
  const OrderedJson document = {
      {"format", journal_format},     {"generation", journal.generation},
      {"step", journal.step},         {"wanted_workers", journal.wanted_workers},
      {"net_map", journal.net_map},   {"on_gpus", journal.on_gpus},
      {"job_hash", journal.job_hash}, {"members", members}};
  os::replace_file(file,
                   document.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + '\n');
}

Journal read_journal(const os::Path& file) {
  try {
    const OrderedJson document = OrderedJson::parse(std::ifstream(file));
    if (document.at("format") != journal_format) {
      throw InputError(printable(file.string()) + ": was written by a later release");
    }
    Journal journal{.generation = document.at("generation"),
                    .step = document.at("step"),
                    .wanted_workers = document.at("wanted_workers"),
                    .net_map = document.at("net_map"),
                    .on_gpus = document.at("on_gpus"),
                    .job_hash = document.at("job_hash")};
    const std::uint64_t here = os::machine_id();
    for (const OrderedJson& entry : document.at("members")) {
      Member member{entry.at("id"), worker_role, entry.at("host"), 0, entry.at("pid")};
      member.site = {.machine = entry.at("machine"), .agent = entry.at("agent")};
      if (member.site.machine == here && !os::is_running(member.pid)) continue;
      journal.members.push_back({member, entry.at("carries_state")});
    }
    return journal;
  } catch (const OrderedJson::exception&) {
    return {};
  }
}

}  // namespace troupe::report
