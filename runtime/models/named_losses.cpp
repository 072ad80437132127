#include <algorithm>
#include <atomic>
#include <deque>

#include "messages/text.hpp"
#include "runtime/models/loss.hpp"

namespace troupe::models {
namespace {

/// A data set in which another field goes by the name `target`.
class Retargeted : public data::IndexedSource {
 public:
  Retargeted(const data::IndexedSource& source, const std::string& target)
      : source_(source), target_(target), fields_(source.fields()) {
    std::erase_if(fields_, [](const data::Field& field) { return field.name == "target"; });
    fields_.emplace_back(source.field(target)).name = "target";
  }

  std::int64_t size() const override { return source_.size(); }
  const std::vector<data::Field>& fields() const override { return fields_; }

  void read(std::span<const std::int64_t> indices, const NamedTensors& batch) const override {
    NamedTensors whole;
    for (const data::Field& field : source_.fields()) {
      whole[field.name] = field.name != "target"
                              ? batch.at(field.name)
                              : batch.at("target").new_empty(
                                    data::batch_shape(field, std::ssize(indices)), field.type);
    }
    source_.read(indices, whole);
    batch.at("target").copy_(whole.at(target_));
  }

 private:
  const data::IndexedSource& source_;
  std::string target_;
  std::vector<data::Field> fields_;
};

/// The tensors, with that one under the name that a loss knows.
NamedTensors with_alias(NamedTensors tensors, const std::string& alias, const std::string& name) {
  if (const auto found = tensors.find(name); found != tensors.end()) tensors[alias] = found->second;
  return tensors;
}

class NamedLosses : public Loss {
 public:
  explicit NamedLosses(const job::Job& job) : job_(job) {
    for (const job::NamedLoss& settings : job_.train.losses) {
      const std::string key = concat("train.losses[", terms_.size(), "].");
      const auto& make = loss_registry().find(job_, settings.kind, key + "kind");
      terms_.emplace_back(settings, key, make(job_));
    }
  }

  std::vector<std::string> targets() const override {
    std::vector<std::string> names;
    for (const Term& term : terms_) {
      for (const std::string& own : term.loss->targets()) {
        const std::string& name = own == "target" ? term.settings.target : own;
        if (std::ranges::count(names, name) == 0) names.push_back(name);
      }
    }
    return names;
  }

  Tally loss(const NamedTensors& outputs, const NamedTensors& batch) const override {
    Tally whole{"loss"};
    for (const Term& term : terms_) {
      Tally part = term.loss->loss(term.outputs(outputs), term.batch(batch));
      if (whole.parts.empty()) whole.count = part.count;
      const at::Tensor weighted = part.sum.mul(term.settings.weight * scale_of(term, part, whole));
      whole.sum = whole.parts.empty() ? weighted : whole.sum.add(weighted);
      whole.parts.push_back({term.settings.name, part.sum.detach(), part.count});
    }
    return whole;
  }

  std::vector<Tally> metrics(const NamedTensors& outputs,
                             const NamedTensors& batch) const override {
    std::vector<Tally> tallies = loss(outputs, batch).parts;
    for (Tally& part : tallies) part.name += ".loss";
    for (const Term& term : terms_) {
      for (Tally& metric : term.loss->metrics(term.outputs(outputs), term.batch(batch))) {
        metric.name = term.settings.name + '.' + metric.name;
        tallies.push_back(std::move(metric));
      }
    }
    return tallies;
  }

  std::vector<std::string> check(const Sampled& trial) const override {
    std::vector<std::string> names;
    names.reserve(trial.outputs.size());
    for (const auto& output : trial.outputs) names.push_back(output.first);
    std::vector<std::string> notices;
    for (const Term& term : terms_) {
      if (!trial.outputs.contains(term.settings.output)) {
        throw job_.error_at(term.key + "output", job::not_one_of(term.settings.output, names));
      }
      std::optional<Retargeted> renamed;
      if (term.settings.target != "target") renamed.emplace(trial.source, term.settings.target);
      const Sampled own{renamed ? *renamed : trial.source, trial.samples, term.batch(trial.batch),
                        term.outputs(trial.outputs)};
      std::ranges::move(term.loss->check(own), std::back_inserter(notices));
    }
    return notices;
  }

 private:
  struct Term {
    Term(const job::NamedLoss& of_job, std::string prefix, std::unique_ptr<Loss> made)
        : settings(of_job), key(std::move(prefix)), loss(std::move(made)) {}

    NamedTensors outputs(const NamedTensors& all) const {
      return with_alias(all, "output", settings.output);
    }
    NamedTensors batch(const NamedTensors& all) const {
      return with_alias(all, "target", settings.target);
    }

    const job::NamedLoss& settings;
    std::string key;
    std::unique_ptr<Loss> loss;
    mutable std::atomic<double> scale = 0;  ///< as the first batch had it
  };

  /// The job divides by one count, the first loss's. That gives another loss its own mean only if
  /// the two counts keep one ratio, in every micro-batch.
  double scale_of(const Term& term, const Tally& part, const Tally& whole) const {
    if (&term == &terms_.front()) return 1;
    const auto own = part.count.item<double>();
    const auto shared = whole.count.item<double>();
    if (own == 0 && shared == 0) return 1;
    double first = 0;
    if (own > 0 && shared > 0 &&
        (term.scale.compare_exchange_strong(first, shared / own) || first == shared / own)) {
      return shared / own;
    }
    throw job_.error_at(
        "train.losses",
        concat(quote(terms_.front().settings.name), " and ", quote(term.settings.name),
               " do not count in one ratio in every batch (", shared, " and ", own,
               " in this one); a target that one ignores, the other must ignore too"));
  }

  const job::Job job_;
  std::deque<Term> terms_;
};

}  // namespace

std::unique_ptr<Loss> make_named_losses(const job::Job& job) {
  return std::make_unique<NamedLosses>(job);
}

}  // namespace troupe::models
