#include "runtime/scheduler/waits.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <string_view>
#include <tuple>

#include "messages/text.hpp"

namespace troupe::scheduler {
namespace {

using Kind = Activity::Kind;

constexpr std::size_t most_named = 8;
constexpr std::string_view waiting = "waiting ";

/// Works out each set of awaited ranks once, however many wait for it.
class Laggards {
 public:
  Laggards(const std::vector<Activity>& ranks, const Mesh& mesh) : ranks_(ranks), mesh_(mesh) {}

  /// Empty if that rank waits for nobody.
  std::string awaited_by(int rank) {
    const Activity& own = ranks_[rank];
    const Coordinate at = mesh_.coordinate_of(rank);
    const int places = mesh_.stages * mesh_.shards;
    switch (own.kind) {
      case Kind::receiving:
      case Kind::sending:
        return name_workers({mesh_.rank_at({at.replica, own.stage, at.shard})});
      case Kind::reducing:
      case Kind::averaging:
        return behind(own, rank % places, places);
      case Kind::voting:
      case Kind::keeping_parity:
        return behind(own, 0, 1);
      default:
        return "";
    }
  }

 private:
  const std::string& behind(const Activity& own, int first, int stride) {
    const auto [known, is_new] = known_.try_emplace({own.step, own.kind, first});
    if (!is_new) return known->second;
    std::set<int> late;
    for (int rank = first; rank < mesh_.size(); rank += stride) {
      const Activity& other = ranks_[rank];
      if (std::tie(other.step, other.kind) < std::tie(own.step, own.kind)) late.insert(rank);
    }
    if (!late.empty()) known->second = name_workers(late);
    return known->second;
  }

  const std::vector<Activity>& ranks_;
  const Mesh& mesh_;
  std::map<std::tuple<Step, Kind, int>, std::string> known_;
};

}  // namespace

std::string name_numbers(const std::string& noun, const std::set<int>& ranks) {
  std::vector named(ranks.begin(), ranks.end());
  named.resize(std::min(named.size(), most_named));
  return concat(
      noun, ranks.size() == 1 ? " " : "s ", join(named),
      ranks.size() > most_named ? concat(" and ", ranks.size() - most_named, " more") : "");
}

std::string describe(const Activity& activity) {
  constexpr std::array words = {"idle",
                                "loading",
                                "connecting",
                                "copying state",
                                "computing",
                                "in a receive",
                                "in a send",
                                "in the gradient all-reduce",
                                "in the vote",
                                "in the exchange of parity",
                                "updating the weights",
                                "in the weights' all-reduce",
                                "evaluating",
                                "saving"};
  return words.at(static_cast<std::size_t>(activity.kind));
}

std::vector<std::string> describe_waits(const std::vector<Activity>& ranks, const Mesh& mesh) {
  Laggards laggards(ranks, mesh);
  std::vector<std::string> texts;
  for (int rank = 0; rank < mesh.size(); ++rank) {
    const std::string doing = describe(ranks[rank]);
    const std::string awaited = laggards.awaited_by(rank);
    texts.push_back(awaited.empty() ? doing : concat(waiting, doing, " for ", awaited));
  }
  return texts;
}

std::optional<std::string> describe_stall(const std::vector<Activity>& ranks, const Mesh& mesh) {
  const std::vector<std::string> texts = describe_waits(ranks, mesh);
  if (std::ranges::none_of(texts, [](const auto& text) { return text.starts_with(waiting); })) {
    return std::nullopt;
  }
  std::map<std::string, std::set<int>, std::greater<>> alike;  // which puts the waiting first
  for (int rank = 0; rank < mesh.size(); ++rank) alike[texts[rank]].insert(rank);
  std::vector<std::string> parts;
  for (const auto& [text, who] : alike) {
    if (parts.size() < 2 * most_named) parts.push_back(name_workers(who) + ": " + text);
  }
  return join(parts, "; ");
}

}  // namespace troupe::scheduler
