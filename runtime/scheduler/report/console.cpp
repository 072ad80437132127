#include "runtime/scheduler/report/console.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <system_error>
#include <utility>

#include "messages/text.hpp"
#include "runtime/plan/ranks.hpp"
#include "runtime/scheduler/report/log.hpp"
#include "runtime/scheduler/report/plan_drawing.hpp"
#include "runtime/scheduler/report/terminal.hpp"

namespace troupe::report {
namespace {

constexpr double seconds_between_bars = 0.2;
constexpr double seconds_between_lines = 5;

std::string with_decimals(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}

std::string figures_of(const std::vector<Total>& totals) {
  std::string text;
  for (const Total& total : totals) {
    text += concat("  ", printable(total.name), ' ',
                   total.has_one_label() ? "-" : with_decimals(total.mean(), 4));
  }
  return text;
}

}  // namespace

Console::Console(os::Path log_file, const job::Job& job, Step last_step)
    : job_(job),
      log_file_(std::move(log_file)),
      on_terminal_(terminal_columns().has_value()),
      last_step_(last_step) {}

void Console::say(const std::string& line) {
  clear_bar();
  printer_.print(std::cout, line + '\n');
  log(line);
}

void Console::warn(const std::string& line) {
  clear_bar();
  printer_.print(std::cerr, line + '\n');
  log(line);
}

void Console::log(const std::string& line) {
  try {
    open_log(log_file_).append_whole(log_line(line));
  } catch (const std::system_error&) {
  }
}

void Console::show(const events::Planned& planned) {
  first_.reset();
  job_.train.uses_tables() ? show_tables(planned) : show_mesh(planned);
  if (!planned.gpus.empty()) say("  " + planned.gpus);
}

std::string Console::extent(const events::Planned& planned) const {
  return counted(last_step_, "step") +
         (planned.step > 0 ? concat(", from step ", planned.step) : "");
}

void Console::show_mesh(const events::Planned& planned) {
  const WorkerPlan& plan = planned.plan;
  std::string mesh = counted(plan.mesh.replicas, "replica");
  if (plan.mesh.stages > 1) mesh += " of " + counted(plan.mesh.stages, "stage");
  if (plan.mesh.shards > 1) mesh += " in " + counted(plan.mesh.shards, "shard");
  say(concat("generation ", planned.generation, ": ", counted(plan.mesh.size(), "worker"), " (",
             mesh, ") on ", plan.gpu >= 0 ? "cuda" : "cpu", ", ", counted(plan.threads, "thread"),
             " each, micro_batch ", plan.micro_batch, ", ", extent(planned)));
  for (int stage = 0; plan.mesh.stages > 1 && stage < plan.mesh.stages; ++stage) {
    say(concat("  stage ", stage, ": ", layers_of(stage, plan.net_map, planned.layers)));
  }
}

void Console::show_tables(const events::Planned& planned) {
  const WorkerPlan& plan = planned.plan;
  const job::Train& train = job_.train;
  std::string trainer = job::trainer_names.at(static_cast<std::size_t>(train.trainer));
  if (train.trainer == job::Trainer::parameter_server)
    trainer += concat(" (", job::mode_names.at(static_cast<std::size_t>(train.mode)), ')');
  const std::int64_t servers = job_.cluster.servers + std::ssize(job_.cluster.shared_servers);
  // The plan is that of rank 0, and the stages of a split model need not share its device.
  const char* device = train.is_split() ? "" : plan.gpu >= 0 ? " on cuda" : " on cpu";
  say(concat("generation ", planned.generation, ": ", trainer, ", ",
             counted(plan.mesh.size(), "worker"), device, ", ", counted(plan.threads, "thread"),
             " each, ", train.uses_servers() ? counted(servers, "server") + ", " : "", "batch ",
             train.batch, ", ", extent(planned)));

  const Split& split = plan.split;
  std::vector<Chunk> chunks;
  int first_layer = 0;
  for (std::size_t chunk = 0; chunk < split.layers.size(); first_layer += split.layers[chunk++]) {
    if (split.layers[chunk] == 0) continue;
    chunks.push_back(
        {first_layer, split.layers[chunk], static_cast<int>(chunk % split.workers.size())});
  }
  for (int stage = 0; stage < std::ssize(split.workers); ++stage) {
    const std::string layers = layers_of(stage, chunks, planned.layers);
    say(concat("  stage ", stage, ", ", counted(split.workers[stage], "worker"), ": ",
               layers.empty() ? "no layers" : layers));
  }
}

void Console::Stretch::add(const events::Stepped& stepped) {
  samples += stepped.samples;
  if (stepped.report.outcome != StepOutcome::applied || std::isnan(stepped.report.loss)) return;
  for (const Total& part : stepped.report.losses) add_to(named_losses, part);
  loss += stepped.report.loss;
  ++losses;
}

void Console::show(const events::Stepped& stepped) {
  const StepReport& report = stepped.report;
  const bool is_first = !first_;
  if (is_first) {
    first_ = report;
    first_time_ = first_time_.value_or(report.time);
    for_bar_ = for_line_ = {.start_time = report.time};
  }
  latest_time_ = std::max(latest_time_, report.time);  // steps that are dealt out overtake
  wire_bytes_ += report.wire_bytes;
  step_seconds_ += report.seconds;
  idle_seconds_ += report.seconds * report.idle_share;
  for_bar_.add(stepped);
  for_line_.add(stepped);
  const auto is_due = [&](const Stretch& stretch, double period) {
    return is_first || report.step == last_step_ || report.time - stretch.start_time >= period;
  };

  if (is_due(for_line_, seconds_between_lines)) {
    const std::string line = status(stepped, for_line_);
    if (!on_terminal_) printer_.print(std::cout, line + '\n');
    log(line);
    for_line_ = {.start_time = report.time};
  }
  if (on_terminal_ && (!bar_shown_ || is_due(for_bar_, seconds_between_bars))) {
    draw_bar(stepped);
    for_bar_ = {.start_time = report.time};
  }
}

std::string Console::status(const events::Stepped& stepped, const Stretch& stretch) const {
  const StepReport& report = stepped.report;
  std::string text = concat("step ", report.step, '/', last_step_, "  loss ");
  text += stretch.losses > 0 ? with_decimals(stretch.loss / static_cast<double>(stretch.losses), 4)
                             : "-";
  if (const double seconds = report.time - stretch.start_time; seconds > 0) {
    const double pace =
        (report.time - first_->time) / static_cast<double>(report.step - first_->step);
    text += concat("  ", with_decimals(static_cast<double>(stretch.samples) / seconds, 0),
                   " samples/s  ", clock_time(pace * static_cast<double>(last_step_ - report.step)),
                   " left");
  }
  return text + figures_of(stretch.named_losses);
}

void Console::draw_bar(const events::Stepped& stepped) {
  constexpr int columns_for_text = 64;
  const int columns =
      terminal_columns().value_or(80) - 1;  // a full line would wrap on some terminals
  const int width = std::clamp(columns - columns_for_text, 0, 40);
  const auto filled = static_cast<int>(width * stepped.report.step / last_step_);
  std::string line = status(stepped, for_bar_);
  if (width > 0)
    line = concat('[', std::string(filled, '='), std::string(width - filled, ' '), "] ", line);
  printer_.print(std::cout, concat('\r', line.substr(0, columns), "\x1b[K"));
  bar_shown_ = true;
}

void Console::clear_bar() {
  if (std::exchange(bar_shown_, false)) printer_.print(std::cout, "\r\x1b[K");
}

void Console::show(const events::Evaluated& evaluated) {
  say(concat("eval  epoch ", evaluated.epoch, "  step ", evaluated.step,
             figures_of(evaluated.totals)));
}

void Console::show(const events::Observed& observed) {
  for (const Reading& reading : observed.readings) {
    if (reading.kind == Reading::Kind::fetch) {
      say(concat("fetch  step ", reading.step, "  worker ", observed.rank, "  ",
                 printable(reading.name), ": ", printable(reading.text)));
    } else if (reading.kind == Reading::Kind::timing) {
      show_timings(watch::Timings::from(reading), observed.rank, reading.step);
    }
  }
}

void Console::show_timings(const watch::Timings& timings, int rank, Step step) {
  using watch::Work;
  const auto each = [&](double seconds) {
    return with_decimals(1000 * seconds / static_cast<double>(timings.steps), 3);
  };
  const auto list = [&](std::initializer_list<Work> works) {
    std::string text;
    for (const Work work : works) text += concat("  ", name_of(work), ' ', each(timings[work]));
    return text;
  };
  say(concat("timing  step ", step, "  worker ", rank, "  milliseconds a step, over ",
             counted(timings.steps, "step")));
  say(concat(list({Work::reading}), "  compute ", each(timings.compute()),
             list({Work::communication, Work::waiting, Work::other})));
  say("  of compute:" + list({Work::forward, Work::loss, Work::backward, Work::optimize}));
  for (const watch::Timings::Layer& layer : timings.layers) {
    say(concat("  layer ", layer.name, ":  forward ", each(layer.forward), "  backward ",
               each(layer.backward)));
  }
}

void Console::show(const events::MemberLost& lost) {
  warn(concat("notice: ", plan::describe(lost.row), " was lost: ", lost.cause));
}

void Console::show(const events::MemberLeft& left) {
  say(concat(plan::describe(left.row), " has left: ", left.cause));
}

void Console::show(const events::Recovered& recovered) {
  say(concat("recovered in ", with_decimals(recovered.seconds, 2), " s, from ",
             recovered.from_checkpoint ? "the checkpoint of" : "the state in memory at", " step ",
             recovered.step, ", after: ", recovered.cause));
}

void Console::show(const events::Sample& sample) {
  std::istringstream lines(sample.text);
  say("sample:");
  for (std::string line; std::getline(lines, line);) say("  " + printable(line));
}

void Console::show_traffic() {
  if (wire_bytes_ == 0) return;
  std::string line =
      concat("the workers sent ", with_decimals(static_cast<double>(wire_bytes_) / 1e6, 1), " MB");
  if (step_seconds_ > 0) {
    line += concat(", and computed for ", std::llround(100 * (1 - idle_seconds_ / step_seconds_)),
                   "% of the time");
  }
  say(line);
}

double Console::training_seconds() const {
  return latest_time_ - first_time_.value_or(latest_time_);
}

}  // namespace troupe::report
