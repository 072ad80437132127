#include "runtime/scheduler/report/metrics_file.hpp"

#include <charconv>
#include <chrono>
#include <fstream>
#include <system_error>
#include <thread>

#include <nlohmann/json.hpp>

#include "runtime/os/host.hpp"
#include "runtime/scheduler/report/log.hpp"
#include "runtime/scheduler/report/records.hpp"

namespace troupe::report {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

struct Line {
  std::string event;  ///< empty if it is not a whole record
  Step step = 0;
};

Line parse(const std::string& text) {
  // There may be many millions of these, so they are not taken apart.
  constexpr std::string_view number = ",\"step\":";
  if (text.starts_with(R"({"event":"step",)") && text.find('}') == text.size() - 1 &&
      text.find('\0') == std::string::npos && text.find(number) != std::string::npos) {
    Line line{"step"};
    std::from_chars(&text[text.find(number) + number.size()], &text.back(), line.step);
    return line;
  }
  try {
    const Json record = Json::parse(text);
    return {record.at("event"), record.value("step", Step{0})};
  } catch (const Json::exception&) {
    return {};
  }
}

template <class Visit>
void for_each_line(const os::Path& file, Visit visit) {
  std::ifstream input(file);
  if (!input && fs::exists(file)) os::open_input(file);  // which says why not
  for (std::string text; std::getline(input, text);)
    visit(text, input.eof() ? Line() : parse(text));
  if (input.bad()) os::throw_system_error("cannot read " + file.string());
}

template <class Number>
Number number_in(const Json& record, const char* key, Number otherwise) {
  return record.contains(key) && record[key].is_number() ? record[key].get<Number>() : otherwise;
}

events::Evaluated evaluation_in(const Json& record) {
  events::Evaluated evaluation{.step = record.value("step", Step{0})};
  for (const auto& field : record.items()) {
    const Json& value = field.value();
    evaluation.totals.push_back({field.key(), value.is_number() ? value.get<double>() : NAN, 1});
  }
  return evaluation;
}

}  // namespace

StoredHistory read_history(const os::Path& file) {
  StoredHistory history;
  std::string last_step_line;
  for_each_line(file, [&](const std::string& text, const Line& line) {
    if (line.event.empty()) history.is_torn = true;
    if (line.event == "step") {
      history.step = line.step;
      last_step_line = text;
    }
    if (line.event == "eval") history.evaluations.push_back(evaluation_in(Json::parse(text)));
    if (line.event == "start") {
      history.end.reset();
      const Json record = Json::parse(text);
      if (record.value("format", Json(metrics_format)) != metrics_format) {
        throw InputError(printable(file.string()) + ": was written by a later release");
      }
      history.last_step = number_in(record, "last_step", Step{0});
    }
    for (const auto status : {ExitStatus::done, ExitStatus::stopped, ExitStatus::failed}) {
      if (line.event != name_of(status)) continue;
      // A start that took no step leaves a finished run finished.
      if (history.end && history.end->status == ExitStatus::done) continue;
      const Json cause = Json::parse(text).value("cause", Json());
      history.end = {status, line.step, cause.is_string() ? cause.get<std::string>() : ""};
    }
  });
  history.loss = number_in(Json::parse(last_step_line, nullptr, false), "loss", history.loss);
  return history;
}

MetricsFile::MetricsFile(const job::RunFiles& files, const StoredHistory& stored)
    : files_(files), step_(stored.step) {
  if (stored.is_torn) rewrite_up_to(step_);
  open();
}

void MetricsFile::open() {
  file_.emplace(files_.metrics(), os::OutputFile::Mode::append);
  bytes_ = fs::file_size(files_.metrics());
}

bool MetricsFile::reopen_if_cut() {
  std::error_code is_gone;
  if (fs::file_size(files_.metrics(), is_gone) >= bytes_ && !is_gone) return false;
  rewrite_up_to(step_);  // it may have been cut within a line
  open();
  return true;
}

void MetricsFile::add(const events::Event& event) {
  if (const auto* stepped = std::get_if<events::Stepped>(&event)) step_ = stepped->report.step;
  unwritten_ += metrics_line(event, os::unix_time());
}

// A checkpoint that fills the disk is removed again, so a full one is given a moment.
void MetricsFile::write() {
  constexpr int most_attempts = 100;
  constexpr std::chrono::milliseconds pause{50};
  for (int attempt = 1; !unwritten_.empty(); ++attempt) {
    try {
      file_->append_whole(unwritten_);
      bytes_ += std::exchange(unwritten_, {}).size();
    } catch (const std::system_error& error) {
      if (error.code() != std::errc::no_space_on_device || attempt == most_attempts) throw;
      std::this_thread::sleep_for(pause);
    }
  }
}

void MetricsFile::sync() {
  write();
  file_->sync();
}

void MetricsFile::rewind(Step step) {
  if (step >= std::exchange(step_, step)) return;
  write();
  rewrite_up_to(step);
  open();
}

void MetricsFile::rewrite_up_to(Step step) {
  constexpr std::size_t block_bytes = 1 << 20;
  const os::Path aside = files_.unpublished() / files_.metrics().filename();
  os::OutputFile kept(aside, os::OutputFile::Mode::truncate);
  std::string block;
  std::string undone;
  for_each_line(files_.metrics(), [&](const std::string& text, const Line& line) {
    if (line.event.empty()) return;
    const bool tells_of_state = line.event == "step" || line.event == "eval" ||
                                line.event == "fetch" || line.event == "checkpoint" ||
                                line.event == "done";
    (tells_of_state && line.step > step ? undone : block).append(text).push_back('\n');
    if (block.size() > block_bytes) kept.write(std::exchange(block, {}));
  });
  kept.write(block);
  kept.sync();
  if (!undone.empty()) {
    open_log(files_.logs() / "undone.jsonl").write(undone);
  }
  os::publish(aside, files_.metrics());
}

}  // namespace troupe::report
