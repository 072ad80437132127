#include "runtime/comm/cpu/pending_work.hpp"

#include <algorithm>
#include <vector>

namespace troupe::comm {
namespace {

struct Entry {
  const PendingWork* address;
  std::weak_ptr<PendingWork> work;  // weak, so that a group can end on another thread
};

thread_local std::vector<Entry> entries;

}  // namespace

void add_pending_work(const std::shared_ptr<PendingWork>& work) {
  std::erase_if(entries, [](const Entry& entry) { return entry.work.expired(); });
  const auto is_it = [&](const Entry& entry) { return entry.address == work.get(); };
  if (std::none_of(entries.begin(), entries.end(), is_it)) entries.push_back({work.get(), work});
}

Motion advance_pending_work(const PendingWork* except) {
  auto most = Motion::idle;
  std::erase_if(entries, [&](const Entry& entry) {
    if (entry.address == except) return false;
    const auto work = entry.work.lock();
    const auto motion = work ? work->advance() : Motion::idle;
    most = std::max(most, motion);
    return motion == Motion::idle;
  });
  return most;
}

}  // namespace troupe::comm
