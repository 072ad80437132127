#include "apps/node/check.hpp"

#include <iostream>

#include "apps/node/process.hpp"
#include "messages/text.hpp"
#include "runtime/device/open.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/library/user_code.hpp"
#include "runtime/plan/ranks.hpp"
#include "runtime/scheduler/gpus.hpp"
#include "runtime/scheduler/memory.hpp"
#include "runtime/scheduler/report/plan_drawing.hpp"
#include "runtime/scheduler/report/run_folder.hpp"
#include "runtime/scheduler/report/terminal.hpp"
#include "runtime/training/inspect/inspect.hpp"

namespace troupe::apps {
namespace {

void print_notices(const std::vector<std::string>& notices) {
  for (const std::string& text : notices) std::cerr << "notice: " << text << '\n';
}

}  // namespace

std::shared_ptr<const job::Script> load_script(const NodeArguments& arguments) {
  if (arguments.job_is_run)
    return report::Inputs::read(job::RunFiles{arguments.job}.inputs()).script;
  if (!arguments.job_is_script) return nullptr;
  return std::make_shared<job::Script>(
      job::Script::parse(os::read_all(os::open_input(arguments.job))));
}

job::LoadedJob read_job(const NodeArguments& arguments) {
  if (arguments.job_is_run)
    return {report::Inputs::read(job::RunFiles{arguments.job}.inputs()).job};
  if (const auto script = load_script(arguments)) return script->load(arguments.overrides);
  return job::load(arguments.job, arguments.overrides);
}

job::Job load_job(const NodeArguments& arguments) {
  job::LoadedJob loaded = read_job(arguments);
  print_notices(loaded.notices);
  return std::move(loaded.job);
}

std::string describe(const job::Job& job, const job::Facts& facts) {
  if (library::is_loop(job)) {
    return concat("the loop ", printable(job.model.kind), " with ",
                  counted(facts.parameters, "parameter"));
  }
  if (facts.script) {
    const bool is_endless = facts.script->stored_samples == 0;
    return concat(
        printable(facts.script->name), " with ", counted(facts.parameters, "trained parameter"),
        "; ", is_endless ? "a stream" : counted(facts.script->stored_samples, "training sample"),
        ", ", counted(facts.test_samples, "test sample"));
  }
  return concat(printable(job.model.kind), " with ", counted(facts.parameters, "parameter"), "; ",
                counted(facts.train_samples, "training sample"), ", ",
                counted(facts.test_samples, "test sample"));
}

std::vector<Gpu> own_gpus(const job::Job& job) {
  return scheduler::may_use_gpus(job) ? device::usable_gpus() : std::vector<Gpu>();
}

/// Only a notice, as the job may be for another host.
static std::vector<std::string> lack_of_memory_here(const job::Job& job, const job::Facts& facts,
                                                    const WorkerPlan& plan) {
  if (!job.cluster.hosts.empty()) return {};
  const std::vector<Gpu> gpus = own_gpus(job);
  const scheduler::MemoryLimit limit =
      gpus.empty()
          ? scheduler::MemoryLimit{static_cast<double>(os::usable_memory_bytes()), plan.mesh.size()}
          : scheduler::MemoryLimit{static_cast<double>(gpus.front().memory_bytes), 1, true};
  const auto lack = scheduler::lack_of_memory(job, facts, plan, limit);
  if (!lack) return {};
  return {concat("it cannot run on this host alone: ", lack->what())};
}

std::string own_devices(const job::Job& job, bool began_on_cpus) {
  Member worker = this_process(worker_role);
  worker.gpus = own_gpus(job);
  const auto workers = plan::assign_ranks(std::vector(job.cluster.workers, worker));
  const std::string gpus =
      scheduler::choose_gpus(job, workers, {.began_on_cpus = began_on_cpus}).summary;
  return gpus.empty() ? "the CPU" : gpus;
}

CheckedJob check_job(const job::Job& job, const job::Script* script) {
  if (script)
    return {script->facts(),
            scheduler::shape_of(job, script->facts(), static_cast<int>(job.cluster.workers))};
  if (job::is_script(job))
    throw job.error_at("data.kind", "this is the job of a Python script; run that script");
  library::load_plugin(job);
  library::check_hooks(job);
  library::check_roles(job);
  const auto [facts, companions] = library::is_loop(job)
                                       ? training::Inspection{library::inspect_loop(job)}
                                       : training::inspect(job);
  return {facts, scheduler::shape_of(job, facts, static_cast<int>(job.cluster.workers)),
          companions};
}

ExitStatus run_plan(const NodeArguments& arguments) {
  const job::Job job = load_job(arguments);
  auto [facts, shape, companions] = check_job(job, load_script(arguments).get());
  print_notices(shape.notices);
  print_notices(lack_of_memory_here(job, facts, shape.plan));
  if (!facts.script && !library::is_loop(job) && !job.train.uses_tables())
    training::measure_memory(job, facts);
  report::Canvas canvas;
  if (const auto columns = report::terminal_columns()) {
    canvas = {*columns, std::getenv("NO_COLOR") == nullptr};
  }
  std::cout << describe(job, facts) << '\n' << report::draw_plan(job, shape.plan, facts, canvas);
  return ExitStatus::done;
}

ExitStatus run_check(const NodeArguments& arguments) {
  job::Job job = load_job(arguments);
  try {
    own_devices(job);
  } catch (const InputError& error) {
    print_notices({concat("it cannot run on this host: ", error.what())});  // it may be for another
  }
  const auto [facts, shape, companions] = check_job(job, load_script(arguments).get());
  if (job.cluster.hosts.empty()) {
    job.cluster.workers = scheduler::workers_on(job, facts, std::ssize(own_gpus(job)));
  }
  std::vector<std::string> notices = shape.notices;
  if (!job.checkpoint.from.empty() && !facts.script)
    report::find_starting_point(job, facts, notices);
  print_notices(notices);
  print_notices(lack_of_memory_here(job, facts, shape.plan));
  std::cout << job.origins.at("") << " is ok: " << describe(job, facts) << "; "
            << counted(job::timeline_of(job, facts).last_step, "step") << " on "
            << counted(job.cluster.workers, "worker") << '\n';
  return ExitStatus::done;
}

}  // namespace troupe::apps
