#include "runtime/scheduler/report/gauges.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "messages/text.hpp"
#include "messages/version.hpp"
#include "runtime/scheduler/report/records.hpp"

namespace troupe::report {
namespace {

std::string label(const char* name, const std::string& value) {
  std::string text = concat(name, "=\"");
  for (const char letter : as_utf8(printable(value))) {
    if (letter == '\\' || letter == '"') text += '\\';
    text += letter;
  }
  return text + '"';
}

std::string text_of(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "+Inf" : "-Inf";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}

class Exposition {
 public:
  using Series = std::vector<std::pair<std::string, double>>;  ///< each with its labels

  void add(std::string_view name, const char* help, const Series& series) {
    if (series.empty()) return;
    text_ += concat("# HELP troupe_", name, ' ', help, "\n# TYPE troupe_", name,
                    name.ends_with("_total") ? " counter\n" : " gauge\n");
    for (const auto& [labels, value] : series) {
      text_ += concat("troupe_", name, labels.empty() ? "" : '{' + labels + '}', ' ',
                      text_of(value), '\n');
    }
  }

  template <class Number>
  void add_one(std::string_view name, const char* help, Number value) {
    add(name, help, {{"", static_cast<double>(value)}});
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

Exposition::Series by_name(const std::vector<Total>& totals) {
  Exposition::Series series;
  for (const Total& total : totals) series.emplace_back(label("name", total.name), total.mean());
  return series;
}

}  // namespace

Gauges::Gauges(const job::Job& job, Step step, Step last_step)
    : identity_(concat(
          label("version", std::string(version())), ',',
          label("trainer", job::trainer_names.at(static_cast<std::size_t>(job.train.trainer))), ',',
          label("model", job.model.kind), ',', label("output", job.output.string()))),
      timeout_(job.cluster.timeout),
      step_(step),
      last_step_(last_step),
      members_{{worker_role, 0}} {}

void Gauges::add(const events::Event& event, double now) {
  std::visit([this](const auto& one) { on(one); }, event);
  if (std::holds_alternative<events::Stepped>(event) ||
      std::holds_alternative<events::Evaluated>(event) ||
      std::holds_alternative<events::Saved>(event)) {
    last_headway_ = now;
  }
}

void Gauges::on(const events::Planned& planned) {
  generation_ = planned.generation;
  members_[worker_role] = std::ssize(planned.members);
  on(events::OthersChanged{planned.others});
}

void Gauges::on(const events::OthersChanged& change) {
  for (auto& [role, count] : members_) {
    if (role != worker_role) count = 0;
  }
  for (const RankedMember& row : change.others) ++members_[row.member.role];
}

void Gauges::on(const events::Stepped& stepped) {
  latest_ = stepped;
  step_ = stepped.report.step;
  samples_ += stepped.samples;
  wire_bytes_ += stepped.report.wire_bytes;
  if (stepped.report.outcome != StepOutcome::applied) ++skipped_steps_;
}

void Gauges::on(const events::Ended& ended) {
  has_failed_ = ended.status != ExitStatus::done && ended.status != ExitStatus::stopped;
}

std::string Gauges::exposition() const {
  Exposition page;
  page.add("info", "What is running.", {{identity_, 1}});
  page.add_one("step", "The latest step in the history.", step_);
  page.add_one("last_step", "The step with which the run ends.", last_step_);
  page.add_one("checkpoint_step", "The latest step that this scheduler has saved.", saved_step_);
  page.add_one("generation", "The generation of the plan.", generation_);
  Exposition::Series members;
  for (const auto& [role, count] : members_) members.emplace_back(label("role", role), count);
  page.add("members", "Processes with a rank.", members);
  page.add_one("samples_total", "Samples in the steps that were taken.", samples_);
  page.add_one("wire_bytes_total", "Bytes that the workers have sent over TCP.", wire_bytes_);
  page.add_one("skipped_steps_total", "Steps that changed no weight.", skipped_steps_);
  page.add_one("members_lost_total", "Members that were lost.", losses_of_members_);
  page.add_one("recoveries_total", "Failures that the job has got over.", recoveries_);
  page.add("evaluation", "The metrics of the latest evaluation.", by_name(evaluation_));
  if (!latest_) return page.text();

  const StepReport& report = latest_->report;
  page.add_one("step_timestamp_seconds", "When the latest step ended.", report.time);
  page.add_one("epoch", "The epoch of the latest step.", latest_->epoch);
  page.add_one("loss", "The loss of the latest step.", report.loss);
  page.add("named_loss", "Each loss of the latest step.", by_name(report.losses));
  page.add_one("learning_rate", "The learning rate of the latest step.", latest_->learning_rate);
  page.add_one("gradient_norm", "The gradient norm of the latest step.", report.gradient_norm);
  page.add_one("idle_ratio", "The share of the latest step spent on peers.", report.idle_share);
  return page.text();
}

std::optional<std::string> Gauges::ailment(double now) const {
  if (has_failed_) return "the job has failed";
  if (!last_headway_ || now - *last_headway_ <= timeout_) return std::nullopt;
  return concat("the job has been at step ", step_, " for ", std::llround(now - *last_headway_),
                " s, which is more than cluster.timeout");
}

}  // namespace troupe::report
