#include "runtime/data/record_source.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "messages/text.hpp"
#include "runtime/data/heritage.hpp"
#include "runtime/data/records/record_set.hpp"
#include "runtime/job/data_files.hpp"
#include "runtime/job/heritage_file.hpp"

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
               job::heritage_file, " with ", counted(std::ssize(shape.fills), "mean")));
  } else if (job.train.infer) {
    shape.fills.assign(shape.fills.size(), unknown_mean);
  }
}

std::vector<std::string> columns_of(const job::Data& data) {
  std::vector<std::string> names = data.dense;
  names.insert(names.end(), data.sparse.begin(), data.sparse.end());
  return names;
}

/// Neither is an error: a slot may have a quiet day, and numbered columns may have moved.
std::vector<std::string> notices_about(const job::Job& job, const records::Census& census,
                                       const Heritage& heritage) {
  const auto listed = [](std::vector<std::string> names) {
    for (std::string& name : names) name = quote(name);
    return join(names);
  };
  std::vector<std::string> notices;
  if (!census.empty_columns().empty()) {
    notices.push_back("no instance of data.train has a value for " +
                      listed(census.empty_columns()));
  }
  const std::vector<std::string> columns = columns_of(job.data);
  if (columns != heritage.columns && std::ranges::is_permutation(columns, heritage.columns)) {
    notices.push_back(
        "a model knows data.dense and data.sparse by their order, and this one was trained on " +
        listed(heritage.columns));
  }
  return notices;
}

class RecordSource : public IndexedSource, public Heir {
 public:
  RecordSource(job::Job job, const std::string& key, const std::vector<job::Path>& paths,
               records::Census& census)
      : job_(std::move(job)),
        origin_(printable(paths.front().string())),
        set_(job_, inputs_of(key, paths), census) {
    census.end_set(key);
  }

  /// It is known only once both sets have been scanned.
  void take_shape(records::Shape shape) {
    shape_ = std::move(shape);
    fields_ = fields_of(job_.data, shape_, origin_);
  }

  std::int64_t size() const override { return set_.size(); }
  const std::vector<Field>& fields() const override { return fields_; }

  Heritage heritage() const override {
    const bool is_known =
        std::ranges::none_of(shape_.fills, [](double x) { return std::isnan(x); });
    return is_known ? Heritage{.means = shape_.fills, .columns = columns_of(job_.data)}
                    : Heritage{};
  }
  bool depends_on_heritage() const override { return shape_.incomplete_slot.has_value(); }

  void read(std::span<const std::int64_t> indices, const NamedTensors& batch) const override {
    set_.read(indices, shape_,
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
  std::vector<records::Input> inputs_of(const std::string& key,
                                        const std::vector<job::Path>& paths) const {
    std::vector<records::Input> inputs;
    for (const job::Path& file : job::files_matching(job_, key, paths)) {
      inputs.push_back(records::Input::of_file(file));
    }
    return inputs;
  }

  job::Job job_;
  std::string origin_;
  records::RecordSet set_;
  records::Shape shape_;
  std::vector<Field> fields_;
};

}  // namespace

Sources open_records(const job::Job& job) {
  if (job.data.train.empty()) throw job.error_at("data.train", "is missing");
  records::Census census(job);
  const auto train = std::make_shared<RecordSource>(job, "data.train", job.data.train, census);
  std::shared_ptr<RecordSource> test;
  if (!job.data.test.empty()) {
    test = std::make_shared<RecordSource>(job, "data.test", job.data.test, census);
  }
  records::Shape shape = census.shape();
  const Heritage heritage = Heritage::left_to(job);
  inherit_fills(job, heritage.means, shape);
  if (test) test->take_shape(shape);
  train->take_shape(std::move(shape));
  return {train, test, notices_about(job, census, heritage)};
}

}  // namespace troupe::data
