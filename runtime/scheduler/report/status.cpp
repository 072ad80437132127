#include "runtime/scheduler/report/status.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include <nlohmann/json.hpp>

#include "messages/text.hpp"
#include "runtime/scheduler/report/terminal.hpp"

namespace troupe::report {
namespace {

/// Heartbeats come every second or oftener.
constexpr double remarkable_silence_seconds = 2.5;

using Row = std::vector<std::string>;

std::string left_aligned(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      text += row[column] + std::string(widths[column] + 2 - row[column].size(), ' ');
    }
    text += row.back() + '\n';
  }
  return text;
}

Row row_of(const MemberStatus& status) {
  const Member& member = status.row.member;
  const auto if_seated = [&](auto value) {
    return member.role == worker_role ? concat(value) : "-";
  };
  std::string doing = printable(status.doing);
  if (status.silent_seconds > remarkable_silence_seconds) {
    doing = concat("silent for ", std::llround(status.silent_seconds), " s; was ", doing);
  }
  return {printable(member.role),       concat(status.row.rank),
          printable(member.host),       concat(member.pid),
          if_seated(status.at.replica), if_seated(status.at.stage),
          if_seated(status.step),       doing};
}

}  // namespace

std::string status_text(const job_status& status) {
  std::string text = concat(printable(status.phase), ": step ", status.step);
  if (status.last_step > 0) text += concat('/', status.last_step);
  if (status.samples_per_second > 0) {
    text += concat(", ", std::llround(status.samples_per_second), " samples/s");
  }
  text += concat(", generation ", status.generation, ", saved at step ", status.saved_step);
  if (!std::isnan(status.loss)) text += concat(", loss ", status.loss);
  if (status.seconds_left >= 0) text += concat(", ", clock_time(status.seconds_left), " left");
  text +=
      status.cause.empty()
          ? "\n"
          : concat("\ncause: ", printable(status.cause.substr(0, status.cause.find('\n'))), '\n');
  if (status.members.empty()) return text;
  std::vector<Row> rows = {{"ROLE", "RANK", "HOST", "PID", "REPLICA", "STAGE", "STEP", "DOING"}};
  for (const MemberStatus& member : status.members) rows.push_back(row_of(member));
  return text + left_aligned(rows);
}

std::string status_json(const job_status& status) {
  using OrderedJson = nlohmann::ordered_json;
  OrderedJson members = OrderedJson::array();
  for (const MemberStatus& one : status.members) {
    const Member& member = one.row.member;
    OrderedJson entry = {{"role", member.role},
                         {"rank", one.row.rank},
                         {"host", member.host},
                         {"address", member.site.address},
                         {"pid", member.pid}};
    if (member.role == worker_role) {
      entry.update({{"replica", one.at.replica},
                    {"stage", one.at.stage},
                    {"shard", one.at.shard},
                    {"step", one.step}});
    }
    entry.update({{"doing", one.doing}, {"silent_seconds", one.silent_seconds}});
    members.push_back(std::move(entry));
  }
  const OrderedJson document = {
      {"phase", status.phase},
      {"generation", status.generation},
      {"step", status.step},
      {"last_step", status.last_step},
      {"saved_step", status.saved_step},
      {"samples_per_second", status.samples_per_second},
      {"loss", status.loss},
      {"seconds_left", status.seconds_left < 0 ? OrderedJson() : OrderedJson(status.seconds_left)},
      {"cause", status.cause.empty() ? OrderedJson() : OrderedJson(status.cause)},
      {"members", members}};
  return document.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + '\n';
}

}  // namespace troupe::report
