#include "actors/sim/stand_in_folder.hpp"

#include <algorithm>

#include "runtime/job/run_files.hpp"

namespace troupe::sim {

StandInFolder::StandInFolder(Shared& shared, const job::Job& job, plan::Timeline timeline)
    : shared_(shared), output_(job.output), timeline_(timeline) {}

template <class... Words>
bool StandInFolder::require(bool holds, const Words&... violation) {
  if (!holds) shared_.violations.push_back(concat(violation...));
  return holds;
}

void StandInFolder::take(const events::Event& event, const Reply& reply) {
  events_.push_back(event);
  std::visit([&](const auto& one) { on(one, reply); }, event);
}

events::Past StandInFolder::past(const std::function<bool(int)>& is_running) const {
  events::Past past{journal_, step(), {}, best_step_};
  std::erase_if(past.journal.members, [&](const auto& one) { return !is_running(one.member.pid); });
  for (const auto& entry : evaluations_) past.evaluations.push_back(entry.second);
  return past;
}

void StandInFolder::damage_newest_checkpoint() {
  if (!checkpoints_.empty()) checkpoints_.rbegin()->second.clear();
}

void StandInFolder::on(const events::CheckpointWanted& wanted, const Reply& reply) {
  while (!checkpoints_.empty() && checkpoints_.rbegin()->second.empty()) {
    if (saved_step() == best_step_) best_step_ = 0;
    checkpoints_.erase(saved_step());
  }
  reply(checkpoint_found{wanted.generation, saved_step(),
                         checkpoints_.empty() ? "" : checkpoints_.rbegin()->second, best_step_});
}

void StandInFolder::on(const events::Decided& decided, const Reply& reply) {
  const Journal& journal = decided.journal;
  require(journal.generation > journal_.generation, "generation ", journal.generation,
          " came twice");
  require(journal.step >= saved_step(), "the job went back before a published checkpoint");
  require(journal.step <= step(), "the job went on from step ", journal.step,
          ", but the history ends at ", step());
  const Journal last = std::exchange(journal_, journal);
  for (const Journal::Entry& entry : last.members) {
    const auto is_same = [&](const auto& other) { return other.member.id == entry.member.id; };
    if (shared_.bug != Bug::trusted_dropout || std::ranges::any_of(journal_.members, is_same))
      continue;
    journal_.members.push_back({entry.member, /*carries_state=*/true});
  }
  written_ = {journal.generation, journal.step};
  states_.resize(journal.step + 1);
  evaluations_.erase(evaluations_.upper_bound(journal.step), evaluations_.end());
  reply(journal_synced{journal.generation});
}

void StandInFolder::on(const events::Stepped& stepped, const Reply& reply) {
  const Step next = step() + 1;
  require(stepped.report.step == next, "step ", stepped.report.step, " followed step ", step());
  require(step() == 0 || !timeline_.evaluates_after(step()) || evaluations_.contains(step()),
          "the evaluation of step ", step(), " was left out");
  states_.push_back(shared_.stepped(
      states_.back(), shared_.gradient_of({timeline_.cursor_of(next), timeline_.samples_of(next)},
                                          static_cast<std::uint32_t>(stepped.report.loss))));
  written_.step = next;
  reply(written_);
}

void StandInFolder::on(const events::Evaluated& evaluated, const Reply& reply) {
  require(evaluated.step == step() && evaluations_.emplace(step(), evaluated).second,
          "the evaluation of step ", evaluated.step, " is out of place");
  require(evaluated.samples == shared_.facts.test_samples &&
              evaluated.totals.at(0).mean() == loss_of_evaluating(states_.back()),
          "the evaluation of step ", evaluated.step, " is not of the history's state");
  written_.evaluated_step = evaluated.step;
  reply(written_);
}

void StandInFolder::on(const events::Saved& saved, const Reply& reply) {
  const std::string folder =
      job::RunFiles{output_}.unpublished_checkpoint(saved.generation, saved.step);
  if (require(saved.step <= step(), "the checkpoint of step ", saved.step,
              " is ahead of the history")) {
    require(
        std::ranges::count(shared_.disk[folder], states_[saved.step]) == std::ssize(saved.parts),
        "the checkpoint of step ", saved.step, " is not of the history's state");
  }
  checkpoints_[saved.step] = folder;
  if (saved.is_best) best_step_ = saved.step;
  reply(checkpoint_published{saved.generation, saved.step, folder, "", best_step_});
}

void StandInFolder::on(const events::Ended& ended, const Reply& /*reply*/) {
  if (ended.status != ExitStatus::done) return;
  require(step() == timeline_.last_step || !ended.reason.empty(), "the job ended at step ", step());
  require(saved_step() == step(), "the last step was not saved");
  require(!timeline_.evaluates_after(step()) || evaluations_.contains(step()),
          "the last evaluation was left out");
}

}  // namespace troupe::sim
