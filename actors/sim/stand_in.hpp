#pragma once

// What the simulator has in place of tensors.

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>

#include "actors/sim/fabric.hpp"
#include "runtime/job/facts.hpp"
#include "runtime/plan/groups.hpp"
#include "runtime/plan/random.hpp"
#include "runtime/tables/store.hpp"
#include "runtime/worker/trainer.hpp"

namespace troupe::sim {

/// Mistakes that a check of the simulator itself can ask for.
enum class Bug {
  none,
  early_vote,
  half_copy,
  trusted_dropout,
  parity_in_place,
  stale_parity,
  early_merge
};
inline constexpr std::array bug_names = {
    "none",         "early-vote", "half-copy", "trusted-dropout", "parity-in-place",
    "stale-parity", "early-merge"};

/// A member's process, but for its actors.
struct Hardware {
  Hardware(FiberQueue& fibers, Fabric& fabric, Random& random)
      : fiber(fibers), writer(fibers), port(fabric, fiber, random, reach) {}

  /// Waits until another process answers. False if that is dead, or once the wait is called off.
  bool await(const Hardware& peer, const std::function<bool()>& is_called_off) {
    for (; !peer.port.is_dead() && !port.is_dead() && !is_called_off();
         fiber.sleep(std::chrono::milliseconds(10))) {
      if (!peer.is_frozen && !peer.reach.is_cut && !reach.is_cut) return true;
    }
    return false;
  }

  Reach reach;
  Fiber fiber;
  Fiber writer;
  Port port;
  bool is_frozen = false;
  int commit_phase = 0;               ///< with parity: 1 up to the second vote, and 2 from then on
  std::vector<std::string> samplers;  ///< as a worker was last told
  tables::Store store;                ///< a server's
  Generation leader = 0;              ///< the last generation to have opened that
};

/// What the stand-ins of one job share.
struct Shared {
  job::Facts facts;
  Random random;
  bool has_tables = false;
  bool steps_alone = false;  ///< the replicas' states then differ, and only their steps are counted
  Bug bug = Bug::none;
  std::chrono::microseconds longest_pass{300};
  /// Called by each rank before each step. It may throw, as a model might.
  std::function<void(int rank, Step step)> before_step;
  std::vector<Hardware*> processes;  ///< by the port that they serve on
  /// The states that ranks have written, by folder.
  std::map<std::string, std::vector<std::uint64_t>> disk;
  int failing_writes = 0;  ///< how many of the next do
  /// What must never happen, and did.
  std::vector<std::string> violations;

  Hardware& process_at(const std::string& endpoint) const {
    return *processes.at(std::stoul(endpoint.substr(endpoint.rfind(':') + 1)));
  }

  /// A state is a hash of the samples of each step applied, and of a flavour that each generation
  /// has of its own, as two layouts give other last bits. So a step that is lost, repeated, half
  /// applied or from another history shows. Tables hold floats, and so a sum of small hashes. Other
  /// states leave room for the sum of many.
  std::uint64_t gradient_of(const plan::Slice& slice, std::uint32_t flavour) const {
    std::uint64_t sum = 0;
    for (std::int64_t place = 0; place < slice.count; ++place) {
      const std::uint64_t hash =
          plan::layer_key(flavour, slice.start.epoch, slice.start.offset + place, 0);
      sum += has_tables ? 1 + hash % 16 : hash;
    }
    return sum;
  }
  std::uint64_t stepped(std::uint64_t state, std::uint64_t gradient) const {
    if (steps_alone) return state + 1;
    return has_tables ? state + gradient
                      : plan::layer_key(state, 0, static_cast<std::int64_t>(gradient), 0) >> 16;
  }
};

inline constexpr const char* full_disk = "No space left on device";
inline constexpr std::uint64_t initial_state = 1;

/// A step's loss is its flavour, and an evaluation's is this, so that the history shows both.
inline double loss_of_evaluating(std::uint64_t state) {
  return static_cast<double>(state % (1U << 24));
}

struct StandInSnapshot : worker::Snapshot {
  StandInSnapshot(Shared& shared, Hardware& own, std::uint64_t state, int rank)
      : shared(shared), own(own), state(state), rank(rank) {}

  CheckpointPart write(const std::filesystem::path& folder) override {
    own.writer.sleep(up_to(10 * shared.longest_pass, shared.random));
    if (own.port.is_dead()) throw std::runtime_error("killed");
    if (shared.failing_writes > 0) {
      --shared.failing_writes;
      throw std::runtime_error(full_disk);
    }
    shared.disk[folder].push_back(state);
    return {std::to_string(rank)};
  }

  Shared& shared;
  Hardware& own;
  std::uint64_t state;
  int rank;
};

/// What all stand-in trainers do alike.
template <class Trainer>
class StandIn : public Trainer {
 public:
  StandIn(Shared& shared, Hardware& own, auto&&... arguments)
      : Trainer(arguments...), shared_(shared), own_(own) {}

  std::vector<std::string> prepare() override {
    take_time(10);
    return {};
  }

  std::string create_comm_id() override { return std::to_string(shared_.random()); }

  void connect(const worker::Connection& connection) override {
    connection_ = connection;
    own_.port.open(connection.stop);
    on_stop_.emplace(connection.stop, [this] { own_.fiber.wake(); });
    for (const GroupPlan& group : connection.groups) all_reduce(&group, {});
  }

  void disconnect() override {
    own_.port.close();
    on_stop_.reset();
  }

 protected:
  void take_time(int passes = 1) {
    own_.fiber.sleep(up_to(passes * shared_.longest_pass, shared_.random));
  }

  /// It asks a sampler for the batch, if it has any, for as long as that is listed.
  void begin_step(Step step) {
    own_.port.throw_if_stopped();
    if (shared_.before_step) shared_.before_step(plan_.rank, step);
    if (own_.samplers.empty()) return;
    const std::string sampler = own_.samplers[step % own_.samplers.size()];
    own_.await(shared_.process_at(sampler),
               [&] { return std::ranges::count(own_.samplers, sampler) == 0; });
  }

  std::uint64_t stored_state(const std::string& checkpoint) const {
    return checkpoint.empty() ? initial_state : shared_.disk.at(checkpoint).front();
  }

  /// This rank's share of the test set, if it is one that reports.
  worker::Evaluation evaluation_of(std::uint64_t state) const {
    const plan::Deal deal = plan::evaluation_deal(plan_, shared_.facts.test_samples);
    const plan::Span share = reports_totals() ? deal.share_at({}) : plan::Span();
    std::int64_t samples = 0;
    for (std::int64_t number = share.begin; number < share.end; ++number)
      samples += deal.slice_of({}, deal.number_at(number, share)).count;
    const auto count = static_cast<double>(samples);
    return {samples, {{"loss", loss_of_evaluating(state) * count, count}}};
  }

  bool reports_totals() const { return plan_.coordinate().stage + plan_.coordinate().shard == 0; }

  Port::Sums all_reduce(const GroupPlan* group, Port::Sums values) {
    if (!group) return values;
    return own_.port.all_reduce(group->comm_id, plan::size_of(*group, plan_.mesh), values);
  }

  const GroupPlan* find(GroupUse use, int number = 0) const {
    const auto found = std::ranges::find_if(connection_.groups, [&](const GroupPlan& group) {
      return group.use == use && group.number == number;
    });
    return found == connection_.groups.end() ? nullptr : &*found;
  }

  Shared& shared_;
  Hardware& own_;
  WorkerPlan plan_;
  worker::Connection connection_;

 private:
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

/// Of a model, or with `data.kind = "loop"` of a user's loop.
std::unique_ptr<worker::Trainer> make_stand_in_replica(Shared& shared, Hardware& own,
                                                       const job::Job& job, Step last_step,
                                                       worker::ActivityBoard& activity);
/// Of a replica that steps alone.
std::unique_ptr<worker::Trainer> make_stand_in_lone_replica(Shared& shared, Hardware& own,
                                                            const job::Job& job, Step last_step,
                                                            worker::ActivityBoard& activity);
/// Of `parameter_server` in the mode `sync`.
std::unique_ptr<worker::Trainer> make_stand_in_with_tables(Shared& shared, Hardware& own,
                                                           const job::Job& job);

}  // namespace troupe::sim
