#include <cmath>
#include <utility>

#include <troupe/loss.hpp>

#include "runtime/job/validate.hpp"
#include "runtime/library/adapters.hpp"
#include "runtime/library/settings.hpp"

namespace troupe::library {
namespace {

class UserLoss : public models::Loss {
 public:
  UserLoss(const job::Job& job, const std::string& name, const Registry::MakeLoss& make)
      : job_(job),
        what_("loss " + quote(name)),
        settings_(settings_of(job)),
        loss_(make(*settings_)) {
    if (!loss_) throw InputError("it gives no loss");
    targets_ = loss_->targets();
  }

  std::vector<std::string> targets() const override { return targets_; }

  models::Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const override {
    return checked("loss",
                   models::run_user_code(what_, [&] { return loss_->loss(outputs, batch); }));
  }

  std::vector<models::Tally> metrics(const NamedTensors& outputs,
                                     const NamedTensors& batch) const override {
    std::vector<models::Tally> tallies;
    for (const auto& [name, tally] :
         models::run_user_code(what_, [&] { return loss_->metrics(outputs, batch); })) {
      tallies.push_back(checked(name, tally));
      check_metric_name(name);
    }
    return tallies;
  }

  std::vector<std::string> check(const models::Sampled& trial) const override {
    try {
      loss(trial.outputs, trial.batch);
      metrics(trial.outputs, trial.batch);
      return {};
    } catch (const models::UserError& error) {
      throw job_.error_at("train.loss", concat("in a trial on the data, ", error.what()));
    }
  }

 private:
  models::Tally checked(const std::string& name, const Tally& tally) const {
    const auto is_number = [](const at::Tensor& one) { return one.defined() && one.numel() == 1; };
    if (!is_number(tally.sum) || !is_number(tally.count)) {
      throw models::UserError(
          concat(what_, " must give ", quote(name), " as one sum and one count; use sum()"));
    }
    if (tally.count.is_floating_point()) {
      const auto count = tally.count.item<double>();
      if (!std::isfinite(count) || count != std::trunc(count)) {
        throw models::UserError(concat(what_, " gives ", quote(name), " a count of ", count,
                                       ", which must be a whole number; put weights in the sum"));
      }
    }
    return {name, tally.sum.reshape({}),
            tally.count.detach().reshape({}).to(tally.sum.device(), at::kLong)};
  }

  /// A metric becomes a key of metrics.jsonl, beside these.
  void check_metric_name(const std::string& name) const {
    if (!job::is_plain_name(name)) {
      throw models::UserError(concat(what_, ": metric ", quote(name), job::not_a_plain_name));
    }
    for (const char* taken : {"event", "time", "step", "epoch", "loss", "samples"}) {
      if (name == taken)
        throw models::UserError(concat(what_, ": no metric may be named ", quote(name)));
    }
  }

  const job::Job job_;
  std::string what_;
  std::shared_ptr<const Settings> settings_;
  std::unique_ptr<troupe::Loss> loss_;
  std::vector<std::string> targets_;
};

}  // namespace

models::LossFactory adapt_loss(std::string name, Registry::MakeLoss make) {
  return [name = std::move(name), make = std::move(make)](const job::Job& job) {
    return set_up(job, "train.loss", name,
                  [&] { return std::make_unique<UserLoss>(job, name, make); });
  };
}

}  // namespace troupe::library
