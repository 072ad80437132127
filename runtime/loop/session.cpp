#include "runtime/loop/session.hpp"

#include <algorithm>
#include <utility>

#include <ATen/Context.h>

#include "messages/text.hpp"
#include "runtime/job/learning_rate.hpp"
#include "runtime/job/suggest.hpp"
#include "runtime/job/validate.hpp"
#include "runtime/library/settings.hpp"
#include "runtime/plan/random.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::loop {
namespace {

constexpr std::size_t most_figures = 256;
/// In place of a rank, for the draws that all ranks must make alike.
constexpr int all_ranks = -1;

std::map<std::string, std::function<void(Loop&)>>& registered_loops() {
  static std::map<std::string, std::function<void(Loop&)>> loops;
  return loops;
}

}  // namespace

const std::function<void(Loop&)>& function_of(const job::Job& job) {
  const auto& loops = registered_loops();
  if (loops.contains(job.model.kind)) return loops.at(job.model.kind);
  if (loops.empty()) {
    throw job.error_at("data.kind",
                       "this program has no loop; run the job with the one that registers it");
  }
  std::vector<std::string> names;
  names.reserve(loops.size());
  for (const auto& entry : loops) names.push_back(entry.first);
  throw job.error_at("model.kind", job::not_one_of(job.model.kind, names));
}

Session::Session(const job::Job& job, at::Device device)
    : job_(job),
      settings_(library::settings_of(job)),
      device_(device),
      workers_(device),
      coroutine_([this, function = function_of(job)] { function(*this); }) {
  seed_generators(all_ranks);
  give_turn(Turn::set_up);
}

double Session::compute(Step step, const training::Groups& groups) {
  step_ = step;
  figures_.clear();
  proposal_->begin_step();
  workers_.open(groups);
  seed_generators(workers_.rank());
  give_turn(Turn::compute);
  proposal_->restore_buffers();
  if (workers_.interruption()) std::rethrow_exception(workers_.interruption());
  return loss_;
}

void Session::update(double gradient_divisor) {
  proposal_->apply(gradient_divisor);
  seed_generators(all_ranks);
  give_turn(Turn::update);
}

void Session::finish() {
  step_ = *job_.train.steps;
  give_turn(Turn::finish);
}

void Session::give_turn(Turn turn) {
  turn_ = turn;
  models::run_user_code("the loop", [this] { coroutine_.resume(); });
  workers_.close();
  if (has_ended() && turn != Turn::finish) {
    throw models::UserError("the loop returned before next_step() gave false");
  }
}

void Session::seed_generators(int rank) {
  seed_ = plan::layer_key(job_.seed, step_, rank, 0);
  at::manual_seed(seed_);
}

void Session::require_set_up() const {
  if (turn_ != Turn::set_up) throw std::logic_error("keep() must come before the first step");
}

// The process may hear of its next rank while a step of the last is still running.
Place Session::place() const {
  Place place = own_place();
  if (turn_ == Turn::set_up || turn_ == Turn::finish) return place;
  place.rank = place.global_rank = workers_.rank();
  place.counts[worker_role] = workers_.size();
  return place;
}

void Session::keep(torch::nn::Module& module, const std::string& name) {
  require_set_up();
  kept_.add(module, name);
}

void Session::keep(torch::optim::Optimizer& optimizer, const std::string& name) {
  require_set_up();
  kept_.add(optimizer, name);
}

void Session::keep(const at::Tensor& tensor, const std::string& name) {
  require_set_up();
  kept_.add(tensor, name);
}

bool Session::next_step() {
  if (std::exchange(is_turn_unannounced_, false) || turn_ == Turn::finish) {
    return turn_ == Turn::compute;
  }
  if (turn_ == Turn::compute && !workers_.interruption()) {
    throw std::logic_error("a step ended without reduce_gradients(), which may take a count of 0");
  }
  if (turn_ == Turn::set_up) {
    kept_.check();
    proposal_.emplace(kept_, device_);
  }
  coroutine_.yield();
  return turn_ == Turn::compute;
}

Share Session::share() const {
  const plan::Span span = plan::share_of(job_.train.batch, workers_.size(), workers_.rank());
  return {span.begin, span.size()};
}

double Session::learning_rate() const {
  const double peak = job_.optimizer.options.lr;
  return has_stepped() ? job::learning_rate(job_.optimizer, peak, step_, *job_.train.steps) : peak;
}

void Session::report(const std::string& name, double sum, std::int64_t count) {
  if (!job::is_plain_name(name)) {
    throw std::invalid_argument("the figure " + quote(name) + job::not_a_plain_name);
  }
  add_to(figures_, {name, sum, static_cast<double>(count)});
  if (figures_.size() > most_figures) {
    throw std::invalid_argument(concat("a step may report at most ", most_figures, " figures"));
  }
}

bool Session::reduce_gradients(const at::Tensor& loss, std::int64_t count) {
  if (turn_ != Turn::compute || is_turn_unannounced_) {
    throw std::logic_error("reduce_gradients() must follow next_step(), once");
  }
  if (count < 0 || (count > 0 && (!loss.defined() || loss.numel() != 1))) {
    throw std::invalid_argument("reduce_gradients() takes one mean loss, and a count of 0 or more");
  }
  kept_.check_frozen();
  loss_ = count > 0 ? loss.item<double>() : 0;
  proposal_->collect(count);
  // If the vote is interrupted, this lasts until the recovery has found whether anyone passed it.
  coroutine_.yield();
  is_turn_unannounced_ = turn_ != Turn::update;
  return turn_ == Turn::update;
}

}  // namespace troupe::loop

void troupe::register_loop(const std::string& name, std::function<void(Loop&)> function) {
  loop::registered_loops()[name] = std::move(function);
}
