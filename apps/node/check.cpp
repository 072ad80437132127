#include "apps/node/check.hpp"

#include <iostream>

#include "messages/text.hpp"
#include "runtime/control/layout.hpp"
#include "runtime/job/job_file.hpp"

namespace troupe::apps {

job::Job load_job(const NodeArguments& arguments) {
  job::LoadedJob loaded = job::load(arguments.job, arguments.overrides);
  for (const std::string& text : loaded.notices) std::cerr << "notice: " << text << '\n';
  return std::move(loaded.job);
}

std::string describe(const job::Job& job, const engine::JobFacts& facts) {
  return concat(printable(job.model.kind), " with ", counted(facts.parameters, "parameter"), "; ",
                counted(facts.train_samples, "training sample"), ", ",
                counted(facts.test_samples, "test sample"));
}

engine::JobFacts check_job(const job::Job& job) {
  engine::JobFacts facts = engine::inspect(job);
  control::shape_of(job, facts, static_cast<int>(job.cluster.workers));
  return facts;
}

ExitStatus run_check(const NodeArguments& arguments) {
  const job::Job job = load_job(arguments);
  const engine::JobFacts facts = check_job(job);
  std::cout << printable(arguments.job) << " is ok: " << describe(job, facts) << "; "
            << counted(control::timeline_of(job, facts).last_step, "step") << " on "
            << counted(job.cluster.workers, "worker") << '\n';
  return ExitStatus::done;
}

}  // namespace troupe::apps
