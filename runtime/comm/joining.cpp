#include "runtime/comm/joining.hpp"

#include <algorithm>
#include <iomanip>
#include <random>
#include <sstream>
#include <stdexcept>

#include "messages/text.hpp"
#include "runtime/comm/failure.hpp"

namespace troupe::comm {
namespace {

/// Past the deadline, how long the rendezvous gets to tell whether one more rank has come.
constexpr std::chrono::milliseconds lookup_grace{50};

}  // namespace

std::string random_id() {
  std::random_device entropy;
  std::ostringstream id;
  id << std::hex << std::setfill('0');
  for (int word = 0; word < 4; ++word) id << std::setw(8) << entropy();
  return id.str();
}

void check_options(const GroupOptions& options) {
  const auto size = std::ssize(options.hosts);
  if (options.rank < 0 || options.rank >= size) {
    throw std::invalid_argument(
        concat("there is no rank ", options.rank, " in a group whose `hosts` lists ", size));
  }
  if (size > 1 && !options.rendezvous) throw std::invalid_argument("a group needs a rendezvous");
  if (options.timeout.count() <= 0 || options.timeout > std::chrono::years(1)) {
    throw std::invalid_argument(
        concat("a group's timeout is from 1 ms to a year, not ", options.timeout.count(), " ms"));
  }
}

std::vector<std::string> exchange(const GroupOptions& options, std::string_view topic,
                                  const std::string& value, Clock::time_point deadline) {
  const auto key_of = [&](int rank) { return concat(options.id, '/', topic, '/', rank); };
  options.rendezvous->set(key_of(options.rank), value);

  std::vector<std::string> values(options.hosts.size(), value);
  std::vector<int> missing;
  for (int rank = 0; rank < std::ssize(values); ++rank) {
    if (rank == options.rank) continue;
    try {
      const auto limit = std::max(deadline, Clock::now() + lookup_grace);
      values[rank] = options.rendezvous->get(key_of(rank), limit, options.stop);
    } catch (const Error& error) {
      if (options.stop.stop_requested()) throw aborted_error(options.rank, "stopped connecting");
      if (error.kind() != Error::Kind::timed_out) throw;
      missing.push_back(rank);
    }
  }
  if (missing.empty()) return values;
  throw Error(Error::Kind::timed_out,
              concat("rank ", options.rank, " timed out after ", options.timeout.count(),
                     " ms while connecting: ", name_ranks(missing), " never arrived"));
}

}  // namespace troupe::comm
