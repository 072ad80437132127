#include <string>
#include <vector>

#include <boost/program_options/value_semantic.hpp>
#include <unistd.h>

#include "apps/cli.hpp"
#include "messages/text.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/host.hpp"

namespace troupe::apps {
namespace {

constexpr std::string_view usage = R"(Usage:
  cluster-ctl check FILE [--set KEY=VALUE]...
      Checks a job file, its data and its starting weights, and trains nothing.
  cluster-ctl plan FILE [--set KEY=VALUE]...
      Draws the job's stages and their schedule.

Example:
  cluster-ctl check examples/fashion.toml --set cluster.workers=4
)";

/// What needs models and data is left to cluster-node, so that this program loads no LibTorch.
[[noreturn]] void become_node(std::vector<std::string> words) {
  words.insert(words.begin(), os::own_program().replace_filename("cluster-node"));
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  ::execv(pointers[0], pointers.data());
  os::throw_system_error("cannot start " + words[0]);
}

ExitStatus run(int argc, char** argv) {
  std::vector<std::string> overrides;
  Command command{.name = "cluster-ctl", .usage = usage, .most_words = 2};
  command.shown.add_options()("set", options::value(&overrides)->value_name("KEY=VALUE"),
                              "replace one key of the job file");
  const auto arguments = parse_arguments(command, argc, argv);
  if (!arguments) return ExitStatus::done;

  const std::vector<std::string>& words = arguments->words;
  if (words.empty()) throw InputError("a command is missing; see cluster-ctl --help");
  if (words[0] != "check" && words[0] != "plan") {
    throw InputError(concat("unknown command ", quote(words[0]), "; see cluster-ctl --help"));
  }
  if (words.size() < 2) throw InputError(concat("cluster-ctl ", words[0], " needs a job file"));

  std::vector<std::string> forwarded = {"--" + words[0], "--job=" + words[1]};
  for (const std::string& assignment : overrides) forwarded.push_back("--set=" + assignment);
  become_node(std::move(forwarded));
}

}  // namespace
}  // namespace troupe::apps

int main(int argc, char** argv) {
  return troupe::apps::guard([&] { return troupe::apps::run(argc, argv); });
}
