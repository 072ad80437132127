#include "apps/bench/settings.hpp"

#include <charconv>
#include <iostream>
#include <sstream>

#include <boost/program_options.hpp>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "messages/version.hpp"

namespace troupe::bench {
namespace {

namespace options = boost::program_options;

constexpr int most_ranks = 256;
constexpr std::size_t most_bytes = std::size_t{1} << 40;

constexpr std::string_view usage = R"(Usage: cluster-bench COMMAND --ranks N [OPTION]...

Starts N processes on this host, joins them in a group and runs one of:
  verify        check every operation against values computed without the group
  collectives   time one operation by size, with its algorithm and bus bandwidth
  abort         time how long an abort takes to release a waiting rank

Exit status: 0 done, 1 a check or a rank failed, 2 bad input.
)";

template <class Value>
using Choices = std::vector<std::pair<std::string_view, Value>>;

template <class Value>
Value choose(std::string_view what, const std::string& word, const Choices<Value>& choices) {
  std::vector<std::string_view> names;
  for (const auto& [name, value] : choices) {
    if (name == word) return value;
    names.push_back(name);
  }
  throw InputError(concat(what, " must be one of ", join(names), ", not ", quote(word)));
}

Choices<comm::CallKind> operations() {
  using enum comm::CallKind;
  Choices<comm::CallKind> choices;
  for (const auto kind : {all_reduce, reduce, broadcast, all_gather, gather, scatter,
                          reduce_scatter, all_to_all, barrier}) {
    choices.emplace_back(name_of(kind), kind);
  }
  choices.emplace_back("sendrecv", send);
  return choices;
}

Choices<comm::DataType> types() {
  Choices<comm::DataType> choices;
  for (const auto type : comm::data_types) choices.emplace_back(name_of(type), type);
  return choices;
}

std::size_t read_size(std::string_view option, std::string_view word) {
  std::size_t number = 0;
  const auto [rest, error] = std::from_chars(word.begin(), word.end(), number);
  const std::string_view unit(rest, word.end());
  for (const auto& [name, shift] : Choices<int>{
           {"", 0}, {"K", 10}, {"KiB", 10}, {"M", 20}, {"MiB", 20}, {"G", 30}, {"GiB", 30}}) {
    if (error == std::errc() && unit == name && number <= most_bytes >> shift) {
      return number << shift;
    }
  }
  throw InputError(
      concat(option, " takes sizes such as 4096, 64K, 1M or 2G, up to 1024G, not ", quote(word)));
}

std::vector<std::size_t> read_sizes(const std::string& list) {
  std::vector<std::size_t> sizes;
  std::istringstream words(list + ',');
  for (std::string word; std::getline(words, word, ',');)
    sizes.push_back(read_size("--bytes", word));
  return sizes;
}

template <class Number>
Number within(const options::variables_map& given, const char* name, Number least, Number most) {
  const auto value = given[name].as<Number>();
  if (value >= least && value <= most) return value;
  throw InputError(concat("--", name, " must be from ", least, " to ", most, ", not ", value));
}

struct Descriptions {
  Descriptions() {
    const auto text = [](const char* name, const char* fallback) {
      return options::value<std::string>()->value_name(name)->default_value(fallback);
    };
    const auto seconds = [](double fallback) {
      return options::value<double>()->value_name("S")->default_value(fallback, concat(fallback));
    };
    common.add_options()                                                                       //
        ("ranks", options::value<int>()->value_name("N"), "how many processes")                //
        ("transport", text("T", "auto"), "auto, shm, gloo, or nccl with a GPU for each rank")  //
        ("hosts", options::value<int>()->value_name("N")->default_value(1),
         "deal the ranks to this many pretended hosts, to try the two-level group")  //
        ("progress", text("P", "caller"),
         "which thread moves shared memory on: caller or background")             //
        ("timeout", seconds(60), "seconds allowed for connecting and each call")  //
        ("json", "print one JSON object a line")                                  //
        ("help,h", "show this help")                                              //
        ("version", "show the version");
    verify.add_options()("large", text("BYTES", "0"), "also check buffers this large, such as 3G");
    collectives.add_options()  //
        ("op", text("OP", "all_reduce"),
         "all_reduce, reduce, broadcast, all_gather, gather, scatter, reduce_scatter, all_to_all, "
         "sendrecv or barrier")  //
        ("type", text("T", "float32"),
         "float32, float64, float16, bfloat16, int32, int64, uint8 or bool")                   //
        ("bytes", text("A,B,...", "1K,64K,1M,64M"), "sizes of the operation's larger buffer")  //
        ("seconds", seconds(0.3), "how long to measure each size for");
    all.add(common).add(verify).add(collectives);
  }

  options::options_description common{"Options", 100};
  options::options_description verify{"For verify", 100};
  options::options_description collectives{"For collectives", 100};
  options::options_description all{100};
};

options::variables_map parse(int argc, const char* const* argv, options::options_description all) {
  all.add_options()("command", options::value<std::string>());
  options::variables_map given;
  try {
    options::store(options::command_line_parser(argc, argv)
                       .options(all)
                       .positional(options::positional_options_description().add("command", 1))
                       .run(),
                   given);
  } catch (const options::error& error) {
    throw InputError(printable(error.what()));
  }
  return given;
}

void refuse_any(const options::variables_map& given, const options::options_description& others) {
  for (const auto& option : others.options()) {
    if (given[option->long_name()].defaulted()) continue;
    throw InputError(concat("--", option->long_name(), " does not apply to ",
                            given["command"].as<std::string>()));
  }
}

}  // namespace

std::optional<Settings> read_settings(int argc, const char* const* argv) {
  const Descriptions descriptions;
  const auto given = parse(argc, argv, descriptions.all);
  const auto word = [&](const char* name) { return given[name].as<std::string>(); };
  if (given.count("help") != 0) {
    std::cout << usage << descriptions.all;
    return std::nullopt;
  }
  if (given.count("version") != 0) {
    std::cout << "cluster-bench " << version() << '\n';
    return std::nullopt;
  }
  if (given.count("command") == 0) throw InputError("name a command: verify, collectives or abort");

  Settings settings;
  settings.command = choose<Command>("the command", word("command"),
                                     {{"verify", Command::verify},
                                      {"collectives", Command::collectives},
                                      {"abort", Command::abort}});
  if (settings.command != Command::verify) refuse_any(given, descriptions.verify);
  if (settings.command != Command::collectives) refuse_any(given, descriptions.collectives);
  if (given.count("ranks") == 0) throw InputError("--ranks is missing");

  settings.ranks = within(given, "ranks", settings.command == Command::abort ? 2 : 1, most_ranks);
  settings.transport = choose<Transport>("--transport", word("transport"),
                                         {{"auto", Transport::automatic},
                                          {"shm", Transport::shm},
                                          {"gloo", Transport::gloo},
                                          {"nccl", Transport::nccl}});
  settings.hosts = within(given, "hosts", 1, settings.ranks);
  settings.progress = choose<comm::Progress>(
      "--progress", word("progress"),
      {{"caller", comm::Progress::caller}, {"background", comm::Progress::background}});
  settings.timeout = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(within(given, "timeout", 0.001, 86'400.0)));
  settings.json = given.count("json") != 0;
  settings.large_bytes = read_size("--large", word("large"));
  settings.operation = choose("--op", word("op"), operations());
  settings.type = choose("--type", word("type"), types());
  settings.bytes = read_sizes(word("bytes"));
  settings.seconds = within(given, "seconds", 0.0, 3600.0);

  if (settings.hosts > 1 && settings.transport == Transport::shm) {
    throw InputError("shared memory cannot join several hosts: use --transport auto with --hosts");
  }
  if (settings.operation == comm::CallKind::send && settings.ranks == 1) {
    throw InputError("--op sendrecv needs two ranks or more");
  }
  return settings;
}

}  // namespace troupe::bench
