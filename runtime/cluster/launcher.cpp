#include "runtime/cluster/launcher.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/addresses.hpp"

namespace troupe::cluster {
namespace {

constexpr int most_ranks = 200'000;
constexpr int most_ports = 65'535;

/// The variables of one launcher.
class Variables {
 public:
  Variables(const Environment& environment, std::string launcher)
      : environment_(environment), launcher_(std::move(launcher)) {}

  bool has(const std::string& name) const { return environment_(name).has_value(); }
  /// The first of the two that is set.
  const char* either(const char* name, const char* other) const { return has(name) ? name : other; }

  std::string text(const std::string& name) const {
    if (auto value = environment_(name)) return *value;
    throw InputError(concat(name, " is not set, although other variables of ", launcher_, " are"));
  }

  int number(const std::string& name, int lowest, int highest) const {
    return parse(name, text(name), lowest, highest);
  }

  int number_or(const std::string& name, int fallback) const {
    return has(name) ? number(name, 0, most_ranks) : fallback;
  }

  static int parse(const std::string& name, const std::string& value, int lowest, int highest) {
    int number = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    if (error == std::errc() && *end == '\0' && number >= lowest && number <= highest)
      return number;
    throw InputError(
        concat(name, " must be a number from ", lowest, " to ", highest, ", not ", quote(value)));
  }

  Launch launch(const char* rank, const char* size, const char* local_rank) const {
    Launch found{launcher_, 0, number(size, 1, most_ranks)};
    found.rank = number(rank, 0, found.size - 1);
    found.local_rank = number_or(local_rank, found.rank);
    return found;
  }

 private:
  const Environment& environment_;
  std::string launcher_;
};

std::vector<std::string> split(const std::string& list) {
  std::vector<std::string> items;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

/// MASTER_PORT is torchrun's own, and the ports near it are often those of other jobs.
os::Endpoint beside_master(const Variables& variables) {
  constexpr int distance = 9973;
  constexpr int privileged_ports = 1024;
  const int port = variables.number("MASTER_PORT", 1, most_ports);
  std::string host = variables.text("MASTER_ADDR");
  if (host.find(':') != std::string::npos && !host.starts_with('[')) host = '[' + host + ']';
  const int own = port - distance >= privileged_ports ? port - distance : port + distance;
  return os::Endpoint::parse("MASTER_ADDR", concat(host, ':', own));
}

bool is_own(const std::string& host) {
  return std::ranges::any_of(os::addresses_of(host), [](const std::string& address) {
    return os::is_loopback(address) || os::interface_with(address);
  });
}

Launch from_torchrun(const Variables& variables) {
  Launch launch = variables.launch("RANK", "WORLD_SIZE", "LOCAL_RANK");
  launch.is_on_one_host = variables.number_or("LOCAL_WORLD_SIZE", 1) == launch.size;
  return launch;
}

Launch from_paddle(const Variables& variables) {
  Launch launch = variables.launch("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM", "PADDLE_LOCAL_RANK");
  launch.is_on_one_host = launch.size == 1;
  if (variables.has("FLAGS_selected_gpus")) {
    launch.gpu = Variables::parse("FLAGS_selected_gpus",
                                  split(variables.text("FLAGS_selected_gpus")).front(), 0, 1023);
  }
  constexpr const char* list = "PADDLE_TRAINER_ENDPOINTS";
  if (!variables.has(list)) return launch;
  const std::vector<std::string> entries = split(variables.text(list));
  if (std::ssize(entries) != launch.size) {
    throw InputError(concat(list, " lists ", counted(std::ssize(entries), "endpoint"),
                            ", but PADDLE_TRAINERS_NUM is ", launch.size));
  }
  constexpr const char* current = "PADDLE_CURRENT_ENDPOINT";
  if (variables.has(current) && variables.text(current) != entries[launch.rank]) {
    throw InputError(concat(current, " is ", quote(variables.text(current)), ", but trainer ",
                            launch.rank, " has ", quote(entries[launch.rank]), " in ", list));
  }
  std::vector<std::string> hosts;
  hosts.reserve(entries.size());
  for (const std::string& entry : entries) hosts.push_back(os::Endpoint::parse(list, entry).host);
  launch.local_rank =
      static_cast<int>(std::count(hosts.begin(), hosts.begin() + launch.rank, hosts[launch.rank]));
  launch.is_on_one_host = std::ranges::count(hosts, hosts.front()) == launch.size;
  launch.rendezvous_endpoint = os::Endpoint::parse(list, entries.front());
  return launch;
}

Launch from_open_mpi(const Variables& variables) {
  Launch launch = variables.launch("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                   "OMPI_COMM_WORLD_LOCAL_RANK");
  launch.is_on_one_host = variables.number_or("OMPI_COMM_WORLD_LOCAL_SIZE", 1) == launch.size;
  return launch;
}

/// "gpu[07-09,12]x,login" begins with "gpu07x".
std::string first_of_nodes(const std::string& list) {
  std::string name;
  for (std::size_t place = 0; place < list.size() && list[place] != ','; ++place) {
    if (list[place] != '[') {
      name += list[place];
      continue;
    }
    name += list.substr(place + 1, list.find_first_of(",-]", place) - place - 1);
    place = std::min(list.find(']', place), list.size());
  }
  return name;
}

Launch from_slurm(const Variables& variables) {
  Launch launch = variables.launch(
      "SLURM_PROCID", variables.either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), "SLURM_LOCALID");
  const bool is_batch_script = !variables.has("SLURM_STEP_ID") && variables.has("ENVIRONMENT") &&
                               variables.text("ENVIRONMENT") == "BATCH";
  if (is_batch_script && launch.size > 1) {
    throw InputError(concat("the Slurm job has ", launch.size,
                            " tasks, but its script has started only this one; "
                            "put srun before the command"));
  }
  launch.is_on_one_host =
      launch.size == 1 ||
      variables.number_or(variables.either("SLURM_STEP_NUM_NODES", "SLURM_NNODES"), 0) == 1;
  const char* nodes = variables.either("SLURM_STEP_NODELIST",
                                       variables.either("SLURM_JOB_NODELIST", "SLURM_NODELIST"));
  if (!variables.has(nodes) || !variables.has("SLURM_JOB_ID")) return launch;
  // Below the ports that Linux hands out by itself, and apart for jobs and steps that share a node.
  const auto last_digits = [&](const std::string& name, std::size_t count) {
    const std::string id = variables.has(name) ? variables.text(name) : "0";
    return Variables::parse(name, id.substr(id.size() - std::min(id.size(), count)), 0, 999);
  };
  const int port = 20'000 + last_digits("SLURM_JOB_ID", 3) * 10 + last_digits("SLURM_STEP_ID", 1);
  launch.rendezvous_endpoint =
      os::Endpoint::parse(nodes, concat(first_of_nodes(variables.text(nodes)), ':', port));
  return launch;
}

}  // namespace

std::optional<std::string> own_environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

Launch read_launch(const Environment& environment, const std::optional<os::Endpoint>& given) {
  Launch launch;
  if (environment("RANK")) {
    launch = from_torchrun({environment, "torchrun"});
  } else if (environment("PADDLE_TRAINER_ID")) {
    launch = from_paddle({environment, "Paddle"});
  } else if (environment("OMPI_COMM_WORLD_RANK")) {
    launch = from_open_mpi({environment, "Open MPI"});
  } else if (environment("SLURM_PROCID")) {
    launch = from_slurm({environment, "Slurm"});
  } else if (environment("WORLD_SIZE")) {
    throw InputError("RANK is not set, although WORLD_SIZE is");
  }

  if (given) {
    launch.rendezvous_endpoint = given;
  } else if (!launch.launcher.empty() && environment("MASTER_ADDR") && environment("MASTER_PORT")) {
    launch.rendezvous_endpoint = beside_master({environment, launch.launcher});
  }
  if (launch.size == 1 && !launch.rendezvous_endpoint)
    launch.rendezvous_endpoint = {"127.0.0.1", 0};
  if (!launch.rendezvous_endpoint || (launch.size > 1 && launch.rendezvous_endpoint->port == 0)) {
    throw InputError(concat("the variables of ", launch.launcher, " do not say where rank 0 is; ",
                            "give its host and a free port with --scheduler HOST:PORT"));
  }
  // Slurm's users give their commands on another host than the job's.
  std::string& host = launch.rendezvous_endpoint->host;
  if (!given && launch.is_on_one_host && !(environment("SLURM_JOB_ID") && is_own(host)))
    host = "127.0.0.1";
  launch.is_given = given.has_value();
  return launch;
}

os::Endpoint place_to_listen(const Launch& launch) {
  os::Endpoint place = *launch.rendezvous_endpoint;
  if (launch.is_given || is_own(place.host)) return place;
  const std::vector<std::string> addresses = os::addresses_of(place.host);
  place.host =
      !addresses.empty() && addresses.front().find(':') != std::string::npos ? "::" : "0.0.0.0";
  return place;
}

std::optional<std::string> launch_id(const Environment& environment) {
  const std::string file = environment("TORCHELASTIC_ERROR_FILE").value_or("");
  const std::size_t end = file.rfind("/attempt_");  // in a folder of a random name
  return end == file.npos ? std::nullopt : std::optional(file.substr(0, end));
}

bool counts_a_restart(const Environment& environment) {
  return environment("TORCHELASTIC_RESTART_COUNT").value_or("0") != "0" ||
         environment("SLURM_RESTART_COUNT").value_or("0") != "0";
}

bool restarts_on_failure(const Environment& environment) {
  return environment("TORCHELASTIC_MAX_RESTARTS").value_or("0") != "0";
}

}  // namespace troupe::cluster
