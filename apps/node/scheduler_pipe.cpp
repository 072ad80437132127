#include "apps/node/scheduler_pipe.hpp"

#include <array>
#include <cerrno>

#include <nlohmann/json.hpp>

#include "messages/overloaded.hpp"
#include "runtime/os/host.hpp"

namespace troupe::apps {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Announcement, address, job_digest, output, step, max_restarts,
                                   grace_seconds)

namespace {

using Json = nlohmann::json;

Json pids_of(const std::vector<Member>& members) {
  Json pids = Json::array();
  const std::uint64_t here = os::machine_id();
  for (const Member& member : members) {
    if (member.site.machine == here) pids.push_back(member.pid);
  }
  return pids;
}

std::vector<Member> members_of(const Json& pids) {
  std::vector<Member> members;
  for (const Json& pid : pids) members.push_back({.pid = pid});
  return members;
}

}  // namespace

void post(int descriptor, const SchedulerUpdate& update) {
  const Overloaded to_json{[](const Announcement& announcement) { return Json(announcement); },
                           [](const events::Staffing& staffing) {
                             return Json{{"wanted", staffing.wanted},
                                         {"ready", pids_of(staffing.ready)},
                                         {"lost", pids_of(staffing.lost)},
                                         {"has_had_a_lease", staffing.has_had_a_lease}};
                           }};
  write_line(descriptor, std::visit(to_json, update).dump());
}

void write_line(int descriptor, std::string line) {
  line += '\n';
  for (std::string_view left = line; !left.empty();) {
    const ssize_t count = ::write(descriptor, left.data(), left.size());
    if (count < 0 && errno != EINTR) return;
    if (count > 0) left.remove_prefix(count);
  }
}

std::vector<SchedulerUpdate> UpdateReader::read() {
  std::array<char, 4096> block{};
  for (ssize_t count = 0; descriptor() >= 0;) {
    if (count = ::read(descriptor(), block.data(), block.size()); count < 0) break;
    if (count == 0) pipe_ = {};
    pending_.append(block.data(), count);
  }
  std::vector<SchedulerUpdate> updates;
  for (std::size_t end = 0; (end = pending_.find('\n')) != std::string::npos;) {
    const Json record = Json::parse(pending_.substr(0, end));
    pending_.erase(0, end + 1);
    if (record.contains("address")) {
      updates.emplace_back(record.get<Announcement>());
    } else {
      updates.emplace_back(events::Staffing{.wanted = record.at("wanted"),
                                            .ready = members_of(record.at("ready")),
                                            .lost = members_of(record.at("lost")),
                                            .has_had_a_lease = record.at("has_had_a_lease")});
    }
  }
  return updates;
}

}  // namespace troupe::apps
