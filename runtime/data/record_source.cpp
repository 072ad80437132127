#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <utility>

#include "messages/text.hpp"
#include "runtime/data/built_in.hpp"
#include "runtime/data/dataset_profile.hpp"
#include "runtime/data/records/record_set.hpp"
#include "runtime/job/data_files.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::data {
namespace {

constexpr double unknown_mean = std::numeric_limits<double>::quiet_NaN();

std::vector<Column> dense_columns(const job::Data& data, const records::Shape& shape) {
  std::vector<Column> columns;
  for (std::size_t slot = 0; slot < data.dense.size(); ++slot) {
    // One for each value, because the values of a slot may differ widely in scale.
    const std::size_t width = shape.dense_widths[slot];
    for (std::size_t place = 0; place < width; ++place) {
      const records::Moments& moments = shape.moments[columns.size()];
      columns.push_back({width == 1 ? data.dense[slot] : concat(data.dense[slot], '[', place, ']'),
                         1, moments.mean(), moments.deviation()});
    }
  }
  return columns;
}

std::vector<Field> fields_of(const job::Data& data, const records::Shape& shape,
                             const std::string& origin) {
  std::vector<Field> fields;
  const auto add_flat = [&](const char* name, at::ScalarType type, std::vector<Column> columns) {
    std::int64_t width = 0;
    for (const Column& column : columns) width += column.width;
    if (width == 0) return;
    fields.push_back({name, type, {width}, origin});
    fields.back().columns = std::move(columns);
  };
  std::vector<Column> slots;
  slots.reserve(shape.key_widths.size());
  for (const std::size_t width : shape.key_widths) {
    slots.push_back({data.sparse[slots.size()], static_cast<std::int64_t>(width)});
  }
  add_flat("input", at::kFloat, dense_columns(data, shape));
  add_flat("keys", at::kLong, std::move(slots));
  if (!data.label.empty()) fields.push_back({"target", at::kFloat, {}, origin});
  if (!data.weight.empty()) fields.push_back({"weight", at::kFloat, {}, origin});
  if (!data.id.empty()) {
    fields.push_back({"id", at::kByte, {static_cast<std::int64_t>(shape.id_bytes)}, origin});
  }
  return fields;
}

template <class Value>
Value* values_of(const NamedTensors& batch, std::string_view name) {
  const auto found = batch.find(name);
  return found == batch.end() ? nullptr : found->second.data_ptr<Value>();
}

/// A model takes a missing value for the mean of the set that it was trained on. Inference has no
/// other to go by: with its own set's, a prediction would depend on the other instances.
void inherit_fills(const job::Job& job, std::vector<double> means, records::Shape& shape) {
  if (means.size() == shape.fills.size()) {
    shape.fills = std::move(means);
  } else if (job.train.infer && shape.incomplete_slot) {
    throw job.error_at(
        "data.dense",
        concat(quote(job.data.dense[*shape.incomplete_slot]),
               " has missing values, and the means of the model's training set are not known: "
               "checkpoint.from, or the folder of model.init, has no ",
               job::profile_file, " with ", counted(std::ssize(shape.fills), "mean")));
  } else if (job.train.infer) {
    shape.fills.assign(shape.fills.size(), unknown_mean);
  }
}

std::vector<std::string> columns_of(const job::Data& data) {
  std::vector<std::string> names = data.dense;
  names.insert(names.end(), data.sparse.begin(), data.sparse.end());
  return names;
}

/// A model knows its columns by their order, so named ones are put in that of its training.
void inherit_order(job::Job& job, const std::vector<std::string>& trained,
                   std::vector<std::string>& notices) {
  const std::vector<std::string> given = columns_of(job.data);
  if (given == trained || !std::ranges::is_permutation(given, trained)) return;
  std::vector<std::string> quoted(trained.size());
  std::ranges::transform(trained, quoted.begin(), quote);
  // Numbered columns may have moved in the file, and a run that has begun cannot change.
  const auto is_number = [](const std::string& name) {
    return records::place_named(name).has_value();
  };
  if (std::ranges::any_of(given, is_number) || DatasetProfile::kept_by(job).columns == given) {
    notices.push_back(
        "a model knows data.dense and data.sparse by their order, and this one was trained on " +
        join(quoted));
    return;
  }
  if (job.data.kind == "slots") job.data.columns = records::slot_order(job);
  for (std::vector<std::string>* names : {&job.data.dense, &job.data.sparse}) {
    std::ranges::sort(*names, {},
                      [&](const std::string& name) { return std::ranges::find(trained, name); });
  }
  notices.push_back(
      "data.dense and data.sparse are read in the order that the model was trained on: " +
      join(quoted));
}

std::vector<records::Input> inputs_of(const job::Job& job, const std::string& key,
                                      const std::vector<job::Path>& paths) {
  std::vector<records::Input> inputs;
  for (const job::Path& file : job::files_matching(job, key, paths))
    inputs.push_back(records::Input::of_file(file));
  return inputs;
}

/// What the training set and the test set share.
struct Reading {
  job::Job job;  ///< with the order and the classes that it inherits
  records::Shape shape;
  std::vector<float> extreme_labels;
  bool has_inherited = false;  ///< an order or classes
  std::deque<records::RecordSet> sets;
};

/// Some of the records of a set.
class RecordSource : public IndexedSource, public Profiled {
 public:
  RecordSource(std::shared_ptr<const Reading> reading, plan::Span records, const job::Path& origin,
               const records::RecordSet& set)
      : reading_(std::move(reading)),
        set_(set),
        records_(records),
        fields_(fields_of(reading_->job.data, reading_->shape, printable(origin.string()))) {
    const auto target = std::ranges::find(fields_, "target", &Field::name);
    if (target != fields_.end()) target->extremes = reading_->extreme_labels;
  }

  std::int64_t size() const override { return records_.size(); }
  const std::vector<Field>& fields() const override { return fields_; }

  DatasetProfile profile() const override {
    const std::vector<double>& means = reading_->shape.fills;
    if (std::ranges::any_of(means, [](double x) { return std::isnan(x); })) return {};
    return {means, reading_->job.data.classes, columns_of(reading_->job.data)};
  }
  bool depends_on_profile() const override {
    return reading_->shape.incomplete_slot || reading_->has_inherited;
  }

  void read(std::span<const std::int64_t> indices, const NamedTensors& batch) const override {
    std::vector<std::int64_t> shifted;
    if (records_.begin > 0) {
      for (const std::int64_t index : indices) shifted.push_back(records_.begin + index);
      indices = shifted;
    }
    set_.read(indices, reading_->shape,
              {values_of<float>(batch, "input"), values_of<std::int64_t>(batch, "keys"),
               values_of<float>(batch, "target"), values_of<float>(batch, "weight"),
               values_of<std::uint8_t>(batch, "id")});
  }

  void shuffle(std::uint64_t seed, std::int64_t epoch,
               std::span<std::int64_t> places) const override {
    if (set_.is_streamed()) return set_.shuffle(seed, epoch, places);
    IndexedSource::shuffle(seed, epoch, places);
  }

 private:
  std::shared_ptr<const Reading> reading_;
  const records::RecordSet& set_;
  plan::Span records_;
  std::vector<Field> fields_;
};

/// How many records come before those that `data.validation` holds out. None if it holds none.
std::optional<std::int64_t> records_to_train_on(const job::Job& job,
                                                const std::vector<records::Input>& inputs) {
  if (job.data.validation.value_or(0) == 0 || job.train.infer) return std::nullopt;
  const std::int64_t all = records::count_records(job, inputs);
  const std::int64_t held = std::llround(static_cast<double>(all) * *job.data.validation);
  if (held > 0 && held < all) return all - held;
  throw job.error_at("data.validation",
                     concat("leaves ", all - held, " of ", counted(all, "sample"),
                            " to train on and ", held, " to test on"));
}

}  // namespace

Sources open_records(const job::Job& given) {
  if (given.data.train.empty()) throw given.error_at("data.train", "is missing");
  records::check_keys(given);
  Sources sources;
  const auto reading = std::make_shared<Reading>(Reading{given});
  job::Job& job = reading->job;
  const DatasetProfile profile = DatasetProfile::left_to(job);
  const std::vector<records::Input> inputs = inputs_of(job, "data.train", job.data.train);
  inherit_order(job, profile.columns, sources.notices);
  if (job.data.classes.empty() && job.data.positive.empty() && job.train.infer)
    job.data.classes = profile.classes;
  if (job.data.classes.empty()) {
    const std::vector<std::string> found = records::classes_in(job, inputs);
    if (!found.empty()) job.data.classes = number_classes(job, found, sources.notices);
  }
  reading->has_inherited =
      columns_of(job.data) != columns_of(given.data) || !job.data.classes.empty();

  records::Statistics statistics(job);
  const std::optional<std::int64_t> cut = records_to_train_on(job, inputs);
  if (cut) statistics.hold_out_after(*cut);
  records::RecordSet& first = reading->sets.emplace_back(job, inputs, statistics);
  if (cut) first.hold_out_after(*cut);
  statistics.end_set("data.train");
  if (!job.data.test.empty()) {
    reading->sets.emplace_back(job, inputs_of(job, "data.test", job.data.test), statistics);
    statistics.end_set("data.test");
  }
  reading->shape = statistics.shape();
  reading->extreme_labels.assign(statistics.extreme_labels().begin(),
                                 statistics.extreme_labels().end());
  inherit_fills(job, profile.means, reading->shape);

  const job::Path& origin = job.data.train.front();
  sources.train = std::make_shared<RecordSource>(reading, plan::Span{0, cut.value_or(first.size())},
                                                 origin, first);
  if (const records::RecordSet& last = reading->sets.back(); cut || &last != &first) {
    sources.test = std::make_shared<RecordSource>(reading, plan::Span{cut.value_or(0), last.size()},
                                                  cut ? origin : job.data.test.front(), last);
  }
  std::ranges::copy(statistics.notices(), std::back_inserter(sources.notices));
  return sources;
}

}  // namespace troupe::data
