#include "runtime/comm/cpu/errands.hpp"

#include <algorithm>
#include <vector>

namespace troupe::comm {
namespace {

struct Entry {
  const Errand* address;
  std::weak_ptr<Errand> errand;  // weak, so that a group can end on another thread
};

thread_local std::vector<Entry> entries;

}  // namespace

void adopt_errand(const std::shared_ptr<Errand>& errand) {
  std::erase_if(entries, [](const Entry& entry) { return entry.errand.expired(); });
  const auto is_it = [&](const Entry& entry) { return entry.address == errand.get(); };
  if (std::none_of(entries.begin(), entries.end(), is_it))
    entries.push_back({errand.get(), errand});
}

Motion run_errands(const Errand* except) {
  auto most = Motion::idle;
  std::erase_if(entries, [&](const Entry& entry) {
    if (entry.address == except) return false;
    const auto errand = entry.errand.lock();
    const auto motion = errand ? errand->advance() : Motion::idle;
    most = std::max(most, motion);
    return motion == Motion::idle;
  });
  return most;
}

}  // namespace troupe::comm
