// The real actors and the real trainer in one process, with a thread for each device.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <deque>

#include <caf/actor_system.hpp>

#include "actors/config.hpp"
#include "actors/scheduler.hpp"
#include "actors/worker.hpp"
#include "messages/version.hpp"
#include "runtime/checkpoint/safetensors.hpp"
#include "runtime/scheduler/job_shape.hpp"
#include "runtime/scheduler/report/publisher.hpp"
#include "runtime/training/inspect/inspect.hpp"
#include "runtime/training/trainers/make.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::tests {
namespace {

namespace fs = std::filesystem;

struct Folder {
  Folder() {
    std::string name = fs::temp_directory_path() / "troupe-test-XXXXXX";
    path = ::mkdtemp(name.data());
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { fs::remove_all(path); }

  fs::path path;
};

/// The class is the place of the largest of the first three inputs.
void write_samples(const fs::path& file) {
  constexpr std::int64_t count = 100;
  std::vector<float> inputs(count * 4);
  std::vector<std::int64_t> targets(count);
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    inputs[index] = std::sin(static_cast<float>(index * index));
  }
  for (std::int64_t sample = 0; sample < count; ++sample) {
    const float* row = &inputs[sample * 4];
    targets[sample] = std::max_element(row, row + 3) - row;
  }
  checkpoint::write_safetensors(file,
                                {{"input", {"F32", {count, 4}, std::as_bytes(std::span(inputs))}},
                                 {"target", {"I64", {count}, std::as_bytes(std::span(targets))}}});
}

std::vector<double> losses_with(const Folder& folder, std::vector<std::string> settings) {
  settings.insert(settings.end(),
                  {concat("data.train=", (folder.path / "samples").string()),
                   concat("output=", (folder.path / "run").string()), "model.dropout=0.1",
                   "optimizer.lr=0.3", "train.micro_batch=4", "train.epochs=10"});
  const job::Job job = small_job(settings);
  const job::Facts facts = training::inspect(job).facts;
  report::RunFolder run(job, facts, job::timeline_of(job, facts).last_step,
                        report::IfPresent::overwrite);
  run.begin(job);

  std::deque<events::Event> history;
  std::deque<std::unique_ptr<worker::DeviceThread>> threads;
  {
    os::Queue<events::Event> feed;
    actors::Config config;
    caf::actor_system system(config);
    const auto scheduler = actors::spawn_scheduler(
        system, {job, facts, {}, [&](events::Event one) { feed.push(std::move(one)); }});
    for (int index = 0; index < job.cluster.workers; ++index) {
      const Member member{MemberId{1} + index, worker_role, "here", index};
      actors::spawn_worker(
          system, scheduler,
          {{.member = member, .version = version()},
           {threads.emplace_back(worker::start_device_thread()).get(),
            threads.emplace_back(worker::start_writer_thread()).get(),
            [](const job::Job& own, Step last_step, worker::ActivityBoard& activity) {
              return training::make_trainer(own, last_step, {activity});
            }},
           [](const std::string& /*text*/) {},
           [] {},
           [](ExitStatus /*status*/, const std::string& /*reason*/) {}});
    }
    report::Publisher publisher(
        run, job, {},
        [](const job::Job& /*job*/, const fs::path& /*model*/) { return std::nullopt; },
        [&](const events::Receipt& receipt) { actors::send_receipt(scheduler, receipt); });
    while (!publisher.end()) {
      const std::deque<events::Event> events = feed.take_all();
      publisher.publish(events);
      history.insert(history.end(), events.begin(), events.end());
    }
    system.await_all_actors_done();
    threads.clear();
  }

  const auto& ended = std::get<events::Ended>(history.back());
  REQUIRE_MESSAGE(ended.status == ExitStatus::done, ended.reason);
  std::vector<double> losses;
  for (const events::Event& event : history) {
    if (const auto* step = std::get_if<events::Stepped>(&event))
      losses.push_back(step->report.loss);
  }
  return losses;
}

TEST_CASE("devices that share a process train as one device does") {
  const Folder folder;
  write_samples(folder.path / "samples");
  const std::vector<double> alone = losses_with(folder, {});
  REQUIRE(alone.size() == 70);
  CHECK(alone[68] < alone[0] / 2);

  for (const std::vector<std::string>& layout :
       {std::vector<std::string>{"cluster.workers=3", "cluster.transport=gloo"},
        {"cluster.workers=8", "cluster.stages=2", "cluster.shards=2", "cluster.recompute=true"}}) {
    const std::vector<double> together = losses_with(folder, layout);
    for (std::size_t step = 0; step < alone.size(); ++step) {
      CHECK(together.at(step) == doctest::Approx(alone[step]).epsilon(1e-4));
    }
  }
}

}  // namespace
}  // namespace troupe::tests
