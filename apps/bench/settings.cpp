#include "apps/bench/settings.hpp"

#include <charconv>
#include <iostream>
#include <set>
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
       cluster-bench COMMAND --agents HOST:PORT,... --key FILE [--ranks N] [OPTION]...
       cluster-bench COMMAND --role auto --key FILE [--scheduler HOST:PORT] [OPTION]...

Starts N processes on this host or on agents, or is one that a launcher has started. It joins them in
a group and runs one of:
  verify        check every operation against values computed without the group
  collectives   time one operation by size, with its algorithm and bus bandwidth
  abort         time how long an abort takes to release a waiting rank

Examples:
  cluster-bench verify --ranks 4
  cluster-bench collectives --ranks 2 --op all_gather --bytes 4K,1M --json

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
    const auto word = [](const char* name) {
      return options::value<std::string>()->value_name(name);
    };
    hosts.add_options()                                                                     //
        ("agents", word("A,B,..."), "deal the ranks to these agents; one each by default")  //
        ("role", word("auto"), "take this rank from a launcher's variables")                //
        ("key", word("FILE"), "the cluster's key")                                          //
        ("scheduler", word("HOST:PORT"), "where the ranks meet")                            //
        ("interface", word("NAME"), "the network to try; default: the one that they meet on");
    verify.add_options()("large", text("BYTES", "0"), "also check buffers this large, such as 3G");
    collectives.add_options()  //
        ("op", text("OP", "all_reduce"),
         "all_reduce, reduce, broadcast, all_gather, gather, scatter, reduce_scatter, all_to_all, "
         "sendrecv or barrier")  //
        ("type", text("T", "float32"),
         "float32, float64, float16, bfloat16, int32, int64, uint8 or bool")                   //
        ("bytes", text("A,B,...", "1K,64K,1M,64M"), "sizes of the operation's larger buffer")  //
        ("seconds", seconds(0.3), "how long to measure each size for");
    all.add(common).add(hosts).add(verify).add(collectives);
  }

  options::options_description common{"Options", 100};
  options::options_description hosts{"Across hosts", 100};
  options::options_description verify{"For verify", 100};
  options::options_description collectives{"For collectives", 100};
  options::options_description all{100};
};

/// Adds to `for_ranks` the arguments that are not about who starts them.
options::variables_map parse(int argc, const char* const* argv, options::options_description all,
                             std::vector<std::string>& for_ranks) {
  all.add_options()("command", options::value<std::string>())("rank", options::value<int>());
  options::variables_map given;
  try {
    const auto parsed = options::command_line_parser(argc, argv)
                            .options(all)
                            .positional(options::positional_options_description().add("command", 1))
                            .run();
    options::store(parsed, given);
    const std::set<std::string> own = {"agents", "key", "ranks", "scheduler"};
    for (const options::option& option : parsed.options) {
      if (own.contains(option.string_key)) continue;
      for_ranks.insert(for_ranks.end(), option.original_tokens.begin(),
                       option.original_tokens.end());
    }
  } catch (const options::error& error) {
    throw InputError(printable(error.what()));
  }
  return given;
}

void read_start(const options::variables_map& given, Settings& settings) {
  const auto word = [&](const char* name) {
    return given.count(name) > 0 ? given[name].as<std::string>() : "";
  };
  if (given.count("agents") + given.count("role") + given.count("rank") > 1) {
    throw InputError("--agents and --role do not go together");
  }
  if (given.count("role") > 0)
    settings.start = choose<Start>("--role", word("role"), {{"auto", Start::by_launcher}});
  if (given.count("rank") > 0) {
    settings.start = Start::by_agent;
    settings.rank = within(given, "rank", 0, most_ranks - 1);
  }
  if (given.count("agents") > 0) {
    settings.start = Start::on_agents;
    std::istringstream list(word("agents") + ',');
    for (std::string agent; std::getline(list, agent, ',');) {
      settings.agents.push_back(os::Endpoint::parse("--agents", agent));
    }
  }
  for (const char* name : {"key", "scheduler", "interface"}) {
    if (settings.start != Start::here || given.count(name) == 0) continue;
    throw InputError(concat("--", name, " goes with --agents or --role auto"));
  }
  if (settings.start == Start::here) return;
  if (given.count("key") == 0) throw InputError("--key is missing");
  if (!given["hosts"].defaulted())
    throw InputError("--hosts is for pretended hosts, not real ones");
  settings.key = word("key");
  settings.interface = word("interface");
  if (given.count("scheduler") > 0 || settings.start == Start::by_agent) {
    settings.scheduler = os::Endpoint::parse("--scheduler", word("scheduler"));
  }
}

void refuse_any(const options::variables_map& given, const options::options_description& others) {
  for (const auto& option : others.options()) {
    if (given[option->long_name()].defaulted()) continue;
    throw InputError(concat("--", option->long_name(), " does not apply to ",
                            given["command"].as<std::string>()));
  }
}

}  // namespace

void check_ranks(const Settings& settings, int ranks) {
  if (ranks > 1) return;
  if (settings.command == Command::abort) throw InputError("abort needs two ranks or more");
  if (settings.operation == comm::CallKind::send)
    throw InputError("--op sendrecv needs two ranks or more");
}

std::optional<Settings> read_settings(int argc, const char* const* argv) {
  const Descriptions descriptions;
  Settings settings;
  const auto given = parse(argc, argv, descriptions.all, settings.for_ranks);
  const auto word = [&](const char* name) { return given[name].as<std::string>(); };
  if (given.count("help") != 0) {
    std::cout << usage << descriptions.all;
    return std::nullopt;
  }
  if (given.count("version") != 0) {
    std::cout << "cluster-bench (Troupe) " << version() << '\n';
    return std::nullopt;
  }
  if (given.count("command") == 0) throw InputError("name a command: verify, collectives or abort");

  settings.command = choose<Command>("the command", word("command"),
                                     {{"verify", Command::verify},
                                      {"collectives", Command::collectives},
                                      {"abort", Command::abort}});
  if (settings.command != Command::verify) refuse_any(given, descriptions.verify);
  if (settings.command != Command::collectives) refuse_any(given, descriptions.collectives);
  read_start(given, settings);
  if (given.count("ranks") == 0 && settings.start == Start::here)
    throw InputError("--ranks is missing");

  settings.ranks = given.count("ranks") > 0 ? within(given, "ranks", 1, most_ranks)
                                            : static_cast<int>(settings.agents.size());
  settings.transport = choose<Transport>("--transport", word("transport"),
                                         {{"auto", Transport::automatic},
                                          {"shm", Transport::shm},
                                          {"gloo", Transport::gloo},
                                          {"nccl", Transport::nccl}});
  settings.hosts = within(given, "hosts", 1, std::max(1, settings.ranks));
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
  if (settings.start != Start::by_launcher) check_ranks(settings, settings.ranks);
  return settings;
}

}  // namespace troupe::bench
