#include <algorithm>
#include <charconv>
#include <iostream>
#include <string>
#include <vector>

#include <boost/program_options/value_semantic.hpp>
#include <unistd.h>

#include "apps/cli.hpp"
#include "apps/ctl/runs.hpp"
#include "messages/text.hpp"
#include "runtime/job/suggest.hpp"
#include "runtime/net/key.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/host.hpp"
#include "runtime/scheduler/report/export.hpp"

namespace troupe::apps {
namespace {

constexpr std::string_view usage = R"(Usage:
  cluster-ctl check FILE [--set KEY=VALUE]...
      Checks a job file, its data and its starting weights, and trains nothing.
  cluster-ctl plan FILE [--set KEY=VALUE]...
      Draws the job's stages and their schedule.
  cluster-ctl keygen FILE
      Makes the key that a cluster's processes let each other in with.
  cluster-ctl status RUN [--json]
      Shows the members of the run in that output folder, and what each is doing.
  cluster-ctl checkpoint RUN
      Has it save now, and prints where.
  cluster-ctl scale RUN WORKERS
      Changes how many workers it trains on.
  cluster-ctl stop RUN
      Has it save and end. The command that started it resumes it.
  cluster-ctl export CHECKPOINT FOLDER
      Writes the model of a checkpoint, or of a run's newest, into a folder.
  cluster-ctl predict RUN FILE... [--output FOLDER [--overwrite]] [--set KEY=VALUE]...
      Scores each row or image with that run's model, reading them as the run read its own.

Examples:
  cluster-ctl check examples/fashion.toml --set cluster.workers=4
  cluster-ctl export runs/fashion/checkpoints/best best-model
)";

struct Given {
  std::vector<std::string> operands;
  std::vector<std::string> overrides;
  std::string key;
  std::string output;
  bool json = false;
  bool overwrite = false;

  Run run() const { return {{operands.front()}, key}; }
};

struct Subcommand {
  std::string name;
  std::vector<std::string> operands;  ///< what each is, in words
  std::vector<std::string> options;
  std::function<ExitStatus(const Given&)> run;
  bool repeats_last_operand = false;
};

/// What needs models and data is left to cluster-node, so that this program loads no LibTorch.
[[noreturn]] ExitStatus become_node(const std::string& option, const std::string& job,
                                    const Given& given) {
  std::vector<std::string> words = {os::own_program().replace_filename("cluster-node"), option,
                                    "--job=" + job};
  for (const std::string& assignment : given.overrides) words.push_back("--set=" + assignment);
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  ::execv(pointers[0], pointers.data());
  os::throw_system_error("cannot start " + words[0]);
}

ExitStatus scale(const Given& given) {
  const std::string& text = given.operands[1];
  std::int64_t workers = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), workers);
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size()) {
    throw InputError(quote(text) + " is not a number of workers");
  }
  return scale_run(given.run(), workers);
}

ExitStatus export_model(const Given& given) {
  const report::Exported exported = report::export_model(given.operands[0], given.operands[1]);
  for (const std::string& text : exported.notices) std::cerr << "notice: " << text << '\n';
  std::cout << "the model of step " << exported.step << " is " << printable(exported.model.string())
            << '\n';
  return ExitStatus::done;
}

ExitStatus predict(const Given& given) {
  const std::vector<std::string> files(given.operands.begin() + 1, given.operands.end());
  become_node(given.overwrite ? "--overwrite" : "--role=local",
              write_scoring_job(given.operands.front(), files, given.output, given.overwrite),
              given);
}

ExitStatus make_key(const Given& given) {
  net::Key::generate().write(given.operands.front());
  std::cout << "wrote " << printable(given.operands.front())
            << "; copy it to each host, and keep it secret\n";
  return ExitStatus::done;
}

std::vector<Subcommand> subcommands() {
  const std::string run = "a run's output folder";
  return {
      {"check",
       {"a job file"},
       {"set"},
       [](const Given& given) { return become_node("--check", given.operands.front(), given); }},
      {"plan",
       {"a job file"},
       {"set"},
       [](const Given& given) { return become_node("--plan", given.operands.front(), given); }},
      {"status",
       {run},
       {"json", "key"},
       [](const Given& given) {
         return show_status(given.run(), given.json ? Format::json : Format::text);
       }},
      {"checkpoint",
       {run},
       {"key"},
       [](const Given& given) { return checkpoint_run(given.run()); }},
      {"scale", {run, "a number of workers"}, {"key"}, scale},
      {"stop", {run}, {"key"}, [](const Given& given) { return stop_run(given.run()); }},
      {"keygen", {"a file to write to"}, {}, make_key},
      {"export", {"a checkpoint or a run", "a folder to write to"}, {}, export_model},
      {"predict",
       {"a checkpoint or a run", "a file to score"},
       {"output", "overwrite", "set"},
       predict,
       true},
  };
}

Subcommand find_subcommand(const std::string& name) {
  std::vector<std::string> names;
  for (const Subcommand& subcommand : subcommands()) {
    if (subcommand.name == name) return subcommand;
    names.push_back(subcommand.name);
  }
  throw InputError("unknown command: " + job::not_one_of(name, names));
}

ExitStatus run(int argc, char** argv) {
  Given given;
  Command command{.name = "cluster-ctl", .usage = usage, .most_words = 1'000'000};
  // clang-format off
  command.shown.add_options()
      ("set", options::value(&given.overrides)->value_name("KEY=VALUE"), "replace one key of the job file")
      ("key", options::value(&given.key)->value_name("FILE"), "the run's key, if it is not where its scheduler read it")
      ("output", options::value(&given.output)->value_name("FOLDER"), "for predictions; default: a new one under predictions/")
      ("overwrite", options::bool_switch(&given.overwrite), "replace the predictions that are there")
      ("json", options::bool_switch(&given.json), "print one JSON object");
  // clang-format on
  const auto arguments = parse_arguments(command, argc, argv);
  if (!arguments) return ExitStatus::done;

  const std::vector<std::string>& words = arguments->words;
  if (words.empty()) throw InputError("a command is missing; see cluster-ctl --help");
  const Subcommand subcommand = find_subcommand(words.front());
  given.operands.assign(words.begin() + 1, words.end());
  if (given.operands.size() > subcommand.operands.size() && !subcommand.repeats_last_operand) {
    throw InputError("unexpected argument " + quote(words.back()));
  }
  if (given.operands.size() < subcommand.operands.size() || std::ranges::count(words, "") > 0) {
    throw InputError(
        concat("cluster-ctl ", subcommand.name, " needs ", join(subcommand.operands, " and ")));
  }
  for (const auto& [name, value] : arguments->given) {
    if (value.defaulted() || std::ranges::count(subcommand.options, name) > 0) continue;
    throw InputError(concat("--", name, " does not go with cluster-ctl ", subcommand.name));
  }
  return subcommand.run(given);
}

}  // namespace
}  // namespace troupe::apps

int main(int argc, char** argv) {
  return troupe::apps::guard([&] { return troupe::apps::run(argc, argv); });
}
