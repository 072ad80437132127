#include "actors/sim/stand_in_engine.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <stop_token>

#include "messages/text.hpp"
#include "runtime/plan/groups.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::sim {
namespace {

using Kind = Instruction::Kind;

constexpr std::uint64_t initial_state = 1;

std::uint64_t gradient_of(const plan::Slice& slice) {
  std::uint64_t sum = 0;
  for (std::int64_t place = 0; place < slice.count; ++place) {
    sum += plan::layer_key(0, slice.start.epoch, slice.start.offset + place, 0);
  }
  return sum;
}

std::uint64_t stepped(std::uint64_t state, std::uint64_t gradient) {
  return plan::layer_key(state, 0, static_cast<std::int64_t>(gradient), 0);
}

class StandInEngine : public engine::Engine {
 public:
  StandInEngine(Fabric& fabric, Fiber& fiber) : fabric_(fabric), fiber_(fiber) {}

  void load(const job::Job& job, const WorkerPlan& plan) override {
    plan_ = plan;
    training_ = plan::training_deal(plan, fabric_.facts.train_samples, job.train.batch);
    state() = plan.coordinate().replica == 0 ? initial_state : 0;
  }

  std::string create_comm_id() override { return concat(plan_.rank, '-', fabric_.random()); }

  void connect(const engine::Connection& connection) override {
    connection_ = connection;
    on_stop_.emplace(connection.stop, [this] { fiber_.wake(); });
    for (const GroupPlan& group : connection.groups) {
      const std::uint64_t id = plan::hash_of(group.comm_id);
      ensure(all_reduce(&group, id) == id * size_of(&group), "a group's ranks have one id");
    }
  }

  void sync_weights(int source_replica) override {
    const bool is_source = plan_.coordinate().replica == source_replica;
    state() = all_reduce(find(GroupUse::replicas), is_source ? state() : 0);
  }

  void compute_gradients(const engine::Batch& batch, const Instructions& instructions) override {
    if (fabric_.before_step) fabric_.before_step(plan_.rank, batch.step);
    gradient_ = count_ = 0;
    for (const Instruction& instruction : instructions) {
      run(instruction);
      const bool ends =
          instruction.kind == Kind::backward || instruction.kind == Kind::backward_weights;
      if (!ends || instruction.chunk != plan_.coordinate().stage) continue;
      const plan::Slice slice = training_.slice_of(batch.cursor, instruction.micro_batch);
      gradient_ += gradient_of(slice);
      if (reports_totals()) count_ += slice.count;
    }
  }

  void finish_reductions() override { gradient_ = all_reduce(find(GroupUse::replicas), gradient_); }

  engine::Vote vote() override {
    const auto count = static_cast<std::int64_t>(all_reduce(find(GroupUse::job), count_));
    return {.loss = static_cast<double>(count), .count = count, .gradient_count = count};
  }

  void apply(const engine::Update& /*update*/) override { state() = stepped(state(), gradient_); }
  void average_weights() override { all_reduce(find(GroupUse::replicas), 0); }
  double idle_share() const override { return 0; }

  engine::Evaluation evaluate(const Instructions& instructions) override {
    const plan::Deal deal = plan::evaluation_deal(plan_, fabric_.facts.test_samples);
    engine::Evaluation evaluation;
    for (const Instruction& instruction : instructions) {
      run(instruction);
      if (instruction.kind == Kind::forward && instruction.chunk == 0 && reports_totals()) {
        evaluation.samples += deal.slice_of({}, instruction.micro_batch).count;
      }
    }
    return evaluation;
  }

  void save_model(const std::filesystem::path& /*file*/) override { take_time(); }

 private:
  std::uint64_t& state() { return fabric_.states[plan_.rank]; }
  bool reports_totals() const { return plan_.coordinate().stage + plan_.coordinate().shard == 0; }

  void take_time() {
    fiber_.sleep(std::chrono::microseconds(fabric_.random() % fabric_.longest_pass.count() + 1));
  }

  void run(const Instruction& instruction) {
    const int chunk = instruction.chunk;
    if (instruction.kind == Kind::flush) return;
    if (instruction.kind == Kind::backward_weights) return take_time();
    const bool forward = instruction.kind == Kind::forward;
    const GroupPlan* source = find(GroupUse::link, forward ? chunk - 1 : chunk);
    const GroupPlan* sink = find(GroupUse::link, forward ? chunk : chunk - 1);
    const int receiver = forward ? 1 : 0;  // its rank in a link's group
    if (source) receive(*source, receiver, instruction.micro_batch);
    take_time();
    if (sink) send(*sink, receiver, instruction.micro_batch);
  }

  void send(const GroupPlan& link, int receiver, int micro_batch) {
    if (has_defined_.insert(link.index).second) {
      connection_.define_shapes(
          receiver == 1 ? engine::ShapeUse::outputs : engine::ShapeUse::gradients,
          {link.stages[receiver], link.index});
    }
    arrive(next_meeting(link, 1 + receiver), micro_batch);
  }

  void receive(const GroupPlan& link, int receiver, int micro_batch) {
    ensure(await(next_meeting(link, 1 + receiver), 1) == static_cast<std::uint64_t>(micro_batch),
           "transfers arrive in order");
    while (!connection_.shapes->await(link.index, 0, {}, {})) {
      throw_if_broken();
      take_time();
    }
  }

  std::uint64_t all_reduce(const GroupPlan* group, std::uint64_t value) {
    if (!group) return value;
    Fabric::Meeting& meeting = next_meeting(*group, 0);
    arrive(meeting, value, size_of(group));
    return await(meeting, size_of(group));
  }

  Fabric::Meeting& next_meeting(const GroupPlan& group, int lane) {
    return fabric_.meetings[{group.index, lane, meetings_held_[{group.index, lane}]++}];
  }

  static void arrive(Fabric::Meeting& meeting, std::uint64_t value, int expected = 1) {
    meeting.sum += value;
    if (++meeting.arrived < expected) return;
    for (Fiber* fiber : std::exchange(meeting.waiting, {})) fiber->wake();
  }

  std::uint64_t await(Fabric::Meeting& meeting, int expected) {
    if (meeting.arrived < expected) meeting.waiting.push_back(&fiber_);
    while (meeting.arrived < expected) {
      throw_if_broken();
      fiber_.wait();
    }
    return meeting.sum;
  }

  void throw_if_broken() const {
    if (connection_.stop.stop_requested()) throw PeerError("the group was aborted");
    if (fabric_.has_lost_a_peer) throw PeerError("a peer closed its connection");
  }

  const GroupPlan* find(GroupUse use, int number = 0) const {
    const auto found = std::ranges::find_if(connection_.groups, [&](const GroupPlan& group) {
      return group.use == use && group.number == number;
    });
    return found == connection_.groups.end() ? nullptr : &*found;
  }

  int size_of(const GroupPlan* group) const { return plan::size_of(*group, plan_.mesh); }

  Fabric& fabric_;
  Fiber& fiber_;
  WorkerPlan plan_;
  plan::Deal training_;
  engine::Connection connection_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
  std::map<std::pair<std::int64_t, int>, std::int64_t> meetings_held_;
  std::set<std::int64_t> has_defined_;
  std::uint64_t gradient_ = 0;
  std::uint64_t count_ = 0;
};

}  // namespace

void Fabric::lose_a_peer() {
  has_lost_a_peer = true;
  for (const auto& entry : meetings) {
    for (Fiber* fiber : entry.second.waiting) fiber->wake();
  }
}

std::unique_ptr<engine::Engine> make_stand_in_engine(Fabric& fabric, Fiber& fiber) {
  return std::make_unique<StandInEngine>(fabric, fiber);
}

std::uint64_t state_after(const plan::Timeline& timeline) {
  std::uint64_t state = initial_state;
  for (Step step = 1; step <= timeline.last_step; ++step) {
    state = stepped(state, gradient_of({timeline.cursor_of(step), timeline.samples_of(step)}));
  }
  return state;
}

}  // namespace troupe::sim
