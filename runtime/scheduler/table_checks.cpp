#include <algorithm>

#include "messages/text.hpp"
#include "runtime/job/suggest.hpp"
#include "runtime/job/trainers.hpp"
#include "runtime/scheduler/job_shape.hpp"

namespace troupe::scheduler {
namespace {

template <class Map>
auto& find_in(const job::Job& job, const std::string& key, Map& known, const std::string& name) {
  if (const auto found = known.find(name); found != known.end()) return found->second;
  if (known.empty()) throw job.error_at(key, "the model has no sparse table");
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& entry : known) names.push_back(entry.first);
  throw job.error_at(key, job::not_one_of(name, names));
}

void check_shapes(const job::Job& job, const job::Facts& facts, const std::string& kind,
                  const job::CopyLists& lists) {
  for (std::size_t pair = 0; pair < lists.from.size(); ++pair) {
    const auto& from = find_in(job, kind + "_from", facts.shapes, lists.from[pair]);
    const auto& to = find_in(job, kind + "_to", facts.shapes, lists.to[pair]);
    if (from == to) continue;
    throw job.error_at(kind + "_to",
                       concat(quote(lists.to[pair]), " has shape [", join(to), "], but ",
                              quote(lists.from[pair]), " has [", join(from), ']'));
  }
}

}  // namespace

void check_tables(const job::Job& job, const job::Facts& facts) {
  const job::CopyLists& copies = job.copy.sparse;
  const auto widths = job::with_copies(job, facts.tables);
  for (std::size_t pair = 0; pair < copies.from.size(); ++pair) {
    const std::int64_t width = find_in(job, "copy.sparse_from", widths, copies.from[pair]);
    if (widths.at(copies.to[pair]) == width) continue;
    throw job.error_at("copy.sparse_to", concat(quote(copies.to[pair]), " is not as wide as ",
                                                quote(copies.from[pair])));
  }
  for (const auto& entry : job.tables) find_in(job, "tables." + entry.first, widths, entry.first);
  check_shapes(job, facts, "copy.dense", job.copy.dense);
  check_shapes(job, facts, "copy.tensors", job.copy.tensors);

  const std::string& slot = job.instance_weights.slot;
  const std::vector<std::string>& slots = job.data.sparse;
  if (!slot.empty() && !slots.empty() && std::ranges::count(slots, slot) == 0) {
    throw job.error_at("instance_weights.slot", job::not_one_of(slot, slots));
  }
}

}  // namespace troupe::scheduler
