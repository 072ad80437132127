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

std::uint64_t gradient_of(const plan::Slice& slice, std::uint32_t flavour) {
  std::uint64_t sum = 0;
  for (std::int64_t place = 0; place < slice.count; ++place) {
    sum += plan::layer_key(flavour, slice.start.epoch, slice.start.offset + place, 0);
  }
  return sum;
}

std::uint64_t stepped(std::uint64_t state, std::uint64_t gradient) {
  return plan::layer_key(state, 0, static_cast<std::int64_t>(gradient), 0);
}

class StandInSnapshot : public worker::Snapshot {
 public:
  StandInSnapshot(Shared& shared, Hardware own, std::uint64_t state, int rank)
      : shared_(shared), own_(own), state_(state), rank_(rank) {}

  CheckpointPart write(const std::filesystem::path& folder) override {
    own_.writer.sleep(up_to(10 * shared_.longest_pass, shared_.random));
    if (own_.port.is_dead()) throw std::runtime_error("killed");
    if (shared_.failing_writes > 0) {
      --shared_.failing_writes;
      throw std::runtime_error(full_disk);
    }
    shared_.disk[folder].push_back(state_);
    return {std::to_string(rank_)};
  }

 private:
  Shared& shared_;
  Hardware own_;
  std::uint64_t state_;
  int rank_;
};

class StandInEngine : public worker::Engine {
 public:
  StandInEngine(Shared& shared, Hardware own) : shared_(shared), own_(own) {}

  std::vector<std::string> prepare(const job::Job& job) override {
    batch_ = job.train.batch;
    state_ = poison;
    take_time(10);
    return {};
  }

  void load(const WorkerPlan& plan) override {
    const Coordinate before = plan_.coordinate();
    plan_ = plan;
    if (at().stage != before.stage || at().shard != before.shard) state_ = poison;
    training_ = plan::training_deal(plan, shared_.facts.train_samples, batch_);
    take_time();
  }

  void restore(const std::filesystem::path& checkpoint) override {
    state_ = poison;
    take_time(3);
    state_ = checkpoint.empty() ? initial_state : shared_.disk.at(checkpoint).front();
  }

  std::string create_comm_id() override { return std::to_string(shared_.random()); }

  void connect(const worker::Connection& connection) override {
    connection_ = connection;
    has_defined_.clear();
    own_.port.open(connection.stop);
    on_stop_.emplace(connection.stop, [this] { own_.fiber.wake(); });
    for (const GroupPlan& group : connection.groups) all_reduce(&group, {});
    flavour_ = plan::hash_of(connection.groups.front().comm_id) % (1U << 24);
  }

  void disconnect() override {
    own_.port.close();
    on_stop_.reset();
  }

  void sync_weights(const worker::Transfer& transfer) override {
    if (transfer.holders == plan_.mesh.replicas) return;
    const bool receives = transfer.origin == Origin::peer;
    const std::uint64_t offered = at().replica == transfer.source_replica ? state_ : 0;
    if (receives) state_ = poison;
    take_time(5);
    const std::uint64_t copy = all_reduce(find(GroupUse::replicas), {offered, 0}).first;
    if (receives) state_ = copy;
  }

  void compute_gradients(const worker::Batch& batch, const Instructions& instructions) override {
    own_.port.throw_if_stopped();
    if (shared_.before_step) shared_.before_step(plan_.rank, batch.step);
    step_ = batch.step;
    gradient_ = count_ = 0;
    for (const Instruction& instruction : instructions) {
      run(instruction);
      const bool ends =
          instruction.kind == Kind::backward || instruction.kind == Kind::backward_weights;
      if (!ends || instruction.chunk != at().stage) continue;
      const plan::Slice slice = training_.slice_of(batch.cursor, instruction.micro_batch);
      gradient_ += gradient_of(slice, flavour_);
      if (reports_totals()) count_ += slice.count;
    }
  }

  void finish_reductions() override {
    gradient_ = all_reduce(find(GroupUse::replicas), {std::exchange(gradient_, poison), 0}).first;
  }

  Vote vote() override {
    const auto [sum, states] = all_reduce(find(GroupUse::job), {count_, state_});
    if (states != state_ * plan_.mesh.size()) {
      shared_.violations.push_back(concat("the workers' states differ before step ", step_));
    }
    const auto count = static_cast<std::int64_t>(sum);
    return {.loss = static_cast<double>(count) * flavour_, .count = count, .gradient_count = count};
  }

  void apply(const worker::Update& /*update*/) override { state_ = stepped(state_, gradient_); }
  void average_weights() override { all_reduce(find(GroupUse::replicas), {}); }
  double idle_share() const override { return 0; }

  worker::Evaluation evaluate(const Instructions& instructions) override {
    const plan::Deal deal = plan::evaluation_deal(plan_, shared_.facts.test_samples);
    worker::Evaluation evaluation;
    for (const Instruction& instruction : instructions) {
      run(instruction);
      if (instruction.kind == Kind::forward && instruction.chunk == 0 && reports_totals()) {
        evaluation.samples += deal.slice_of({}, instruction.micro_batch).count;
      }
    }
    const double loss = loss_of_evaluating(state_) * static_cast<double>(evaluation.samples);
    evaluation.totals = {{"loss", loss, static_cast<double>(evaluation.samples)}};
    return evaluation;
  }

  std::unique_ptr<worker::Snapshot> snapshot(worker::Afterwards /*afterwards*/) override {
    return std::make_unique<StandInSnapshot>(shared_, own_, state_, plan_.rank);
  }

 private:
  Coordinate at() const { return plan_.coordinate(); }
  bool reports_totals() const { return at().stage + at().shard == 0; }
  void take_time(int passes = 1) {
    own_.fiber.sleep(up_to(passes * shared_.longest_pass, shared_.random));
  }

  void run(const Instruction& instruction) {
    const int chunk = instruction.chunk;
    if (instruction.kind == Kind::flush) return;
    if (instruction.kind == Kind::backward_weights) return take_time();
    const bool forward = instruction.kind == Kind::forward;
    const GroupPlan* source = find(GroupUse::link, forward ? chunk - 1 : chunk);
    const GroupPlan* sink = find(GroupUse::link, forward ? chunk : chunk - 1);
    const int receiver = forward ? 1 : 0;  // its rank in a link's group
    if (source) {
      connection_.activity->during(Activity::Kind::receiving, source->stages[1 - receiver],
                                   [&] { receive(*source, receiver, instruction.micro_batch); });
    }
    take_time();
    if (sink) send(*sink, receiver, instruction.micro_batch);
  }

  void send(const GroupPlan& link, int receiver, int micro_batch) {
    if (has_defined_.insert(link.index).second) {
      connection_.define_shapes(
          receiver == 1 ? worker::ShapeUse::outputs : worker::ShapeUse::gradients,
          {link.stages[receiver], link.index});
    }
    own_.port.send(link.comm_id, receiver, micro_batch);
  }

  void receive(const GroupPlan& link, int receiver, int micro_batch) {
    if (own_.port.receive(link.comm_id, receiver) != static_cast<std::uint64_t>(micro_batch)) {
      shared_.violations.emplace_back("transfers arrived out of order");
    }
    for (int passes = 1; !connection_.shapes->await(link.index, 0, {}, {});
         passes += passes / 2 + 1) {
      own_.port.throw_if_stopped();
      take_time(passes = std::min(passes, 1000));
    }
  }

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
  Hardware own_;
  std::int64_t batch_ = 0;
  WorkerPlan plan_;
  plan::Deal training_;
  worker::Connection connection_;
  std::uint32_t flavour_ = 0;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
  std::set<std::int64_t> has_defined_;
  Step step_ = 0;
  std::uint64_t state_ = poison;
  std::uint64_t gradient_ = 0;
  std::uint64_t count_ = 0;
};

}  // namespace

std::uint64_t state_after(std::uint64_t state, const plan::Slice& batch, std::uint32_t flavour) {
  return stepped(state, gradient_of(batch, flavour));
}

double loss_of_evaluating(std::uint64_t state) { return static_cast<double>(state % (1U << 24)); }

std::unique_ptr<worker::Engine> make_stand_in_engine(Shared& shared, Hardware own) {
  return std::make_unique<StandInEngine>(shared, own);
}

}  // namespace troupe::sim
