// The state is one real table, of which each server has one value.

#include <algorithm>
#include <memory>
#include <optional>

#include "actors/sim/stand_in.hpp"
#include "runtime/tables/generations.hpp"

namespace troupe::sim {
namespace {

class StandInLine : public tables::Line {
 public:
  StandInLine(Shared& shared, Hardware& own, Hardware& server, Generation generation,
              std::stop_token stop)
      : shared_(shared),
        own_(own),
        server_(server),
        generation_(generation),
        stop_(std::move(stop)) {}

  void send(const tables::Request& request) override {
    own_.fiber.sleep(up_to(own_.reach.longest_delay, shared_.random));
    if (!own_.await(server_, [this] { return stop_.stop_requested(); }))
      throw PeerError("the server has gone");
    if (std::holds_alternative<tables::Open>(request))
      server_.leader = std::max(server_.leader, generation_);
    if (server_.leader != generation_) throw PeerError("a later generation has begun");
    reply_ = server_.store.handle(request);
  }

  tables::Reply receive() override { return reply_; }

 private:
  Shared& shared_;
  Hardware& own_;
  Hardware& server_;
  Generation generation_;
  std::stop_token stop_;
  tables::Reply reply_;
};

class StandInWithTables : public StandIn<worker::Trainer> {
 public:
  StandInWithTables(Shared& shared, Hardware& own, const job::Job& job)
      : StandIn(shared, own),
        batch_(job.train.batch),
        table_{.size = job.cluster.servers, .rule = {tables::Method::sgd}} {}

  void freeze(state_report& report) override {
    report.holding.generation = synced_;
    report.steps = unrecorded_;
  }

  void enter(const init_train& order, const worker::CheckpointFiles& checkpoint,
             const std::stop_token& stop) override {
    plan_ = order.plan;
    synced_ = 0;
    unrecorded_.clear();
    std::vector<std::unique_ptr<tables::Line>> lines;
    lines.reserve(order.tables.servers.size());
    for (const std::string& server : order.tables.servers) {
      lines.push_back(std::make_unique<StandInLine>(shared_, own_, shared_.process_at(server),
                                                    order.generation, stop));
    }
    client_.emplace(std::move(lines));
    if (plan_.rank > 0) return;
    client_->ask_all(tables::Open{});
    if (order.origin != Origin::own) {
      tables::create(*client_, {{table_}}, order);
      client_->write_dense(
          0, table_,
          {tables::Floats(table_.size, static_cast<float>(stored_state(checkpoint.folder)))});
    } else if (tables::roll_forward(*client_)) {
      throw worker::TablesLost("a server no longer has the job's tables");
    }
    client_->ask_all(tables::Seal{});
  }

  void sync(const weights_sync& order) override { synced_ = order.generation; }

  void run(const run_steps& order, const worker::StepListener& listener) override {
    std::erase_if(unrecorded_, [&](const StepReport& one) { return one.step <= order.recorded; });
    const plan::Deal deal = plan::training_deal(plan_, shared_.facts.train_samples, batch_);
    Cursor cursor = order.cursor;
    for (Step step = order.first; step <= order.last; ++step, cursor = deal.batch_after(cursor)) {
      begin_step(step);
      for (auto [number, end] = deal.share_at(cursor); number < end; ++number) {
        const auto gradient =
            static_cast<float>(shared_.gradient_of(deal.slice_of(cursor, number), 0));
        client_->ask_all(tables::Stage{step, number, {{{0, {gradient}}}}});
      }
      all_reduce(find(GroupUse::job), {});
      client_->ask_all(tables::Commit{step, {{{{.rate = -1}}}}});
      listener.on_step(unrecorded_.emplace_back(StepReport{step}));
    }
  }

  worker::Evaluation evaluate(const run_evaluation& /*order*/) override {
    return evaluation_of(state());
  }

  std::unique_ptr<worker::Snapshot> snapshot(const checkpoint_start& /*order*/) override {
    return std::make_unique<StandInSnapshot>(shared_, own_, state(), plan_.rank);
  }

 private:
  std::uint64_t state() {
    all_reduce(find(GroupUse::job), {});
    const tables::Floats values = client_->read_dense(0, table_).values;
    return values.front() == values.back() ? static_cast<std::uint64_t>(values.front()) : poison;
  }

  const std::int64_t batch_;
  const tables::DenseSpec table_;
  std::optional<tables::Client> client_;
  Generation synced_ = 0;
  std::vector<StepReport> unrecorded_;
};

}  // namespace

std::unique_ptr<worker::Trainer> make_stand_in_with_tables(Shared& shared, Hardware& own,
                                                           const job::Job& job) {
  return std::make_unique<StandInWithTables>(shared, own, job);
}

}  // namespace troupe::sim
