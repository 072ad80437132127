#include "runtime/data/records/record.hpp"

#include <array>
#include <charconv>
#include <set>

#include "messages/text.hpp"

namespace troupe::data::records {
namespace {

void check_uses(const job::Job& job) {
  const std::vector<Use> uses = uses_of(job.data);
  if (uses.size() > most_columns) {
    throw job.error_at("data.kind", concat("may use at most ", most_columns, " columns"));
  }
  std::set<std::pair<Use::Role, std::string_view>> seen;
  for (const Use& use : uses) {
    if (use.name.empty()) throw job.error_at(use.key(), "has an empty name");
    if (!seen.emplace(use.role, use.name).second) {
      throw job.error_at(use.key(), "lists " + quote(use.name) + " twice");
    }
    if ((use.role == Use::dense || use.role == Use::sparse) && use.name == job.data.label) {
      throw job.error_at(use.key(), quote(use.name) + " is the label, so it cannot be a feature");
    }
  }
}

}  // namespace

void Record::clear(std::size_t dense_slots, std::size_t sparse_slots) {
  empty_rows_before = 0;
  label = 0;
  weight = 1;
  label_text.clear();
  id.clear();
  dense.resize(dense_slots);
  keys.resize(sparse_slots);
  for (auto& values : dense) values.clear();
  for (auto& values : keys) values.clear();
}

void check_keys(const job::Job& job) {
  const job::Data& data = job.data;
  if (data.label.empty() && !job.train.infer) throw job.error_at("data.label", "is missing");
  if (data.dense.empty() && data.sparse.empty()) {
    throw job.error_at("data.dense", "is missing; give data.dense, data.sparse or both");
  }
  if (data.columns.size() > most_columns) {
    throw job.error_at("data.columns", concat("may list at most ", most_columns));
  }
  check_uses(job);
  if (!data.classes.empty() && !data.positive.empty()) {
    throw job.error_at("data.classes", "does not go with data.positive; give only one of the two");
  }
  if (std::set(data.classes.begin(), data.classes.end()).size() < data.classes.size()) {
    throw job.error_at("data.classes", "lists a class twice");
  }
  if (!data.decimal.empty() && data.decimal != "." && data.decimal != ",") {
    throw job.error_at("data.decimal", R"(must be "." or ",", not )" + quote(data.decimal));
  }
  if (data.separator.size() > 1 || data.separator.find_first_of("\"\r\n") != std::string::npos) {
    throw job.error_at("data.separator",
                       R"(must be one character, such as "," or "\t" in double quotes, not )" +
                           quote(data.separator));
  }
}

Parser parser_for(const job::Job& job, const Input& input) {
  return job.data.kind == "slots" ? slot_parser(job) : csv_parser(job, input);
}

void read_records(const job::Job& job, const Input& input,
                  const std::function<void(const Record&)>& take) {
  check_keys(job);
  const Parser parse = parser_for(job, input);
  Lines lines(input);
  for (Record record; parse(lines, record);) take(record);
}

std::string Use::key() const {
  constexpr std::array keys = {"data.label", "data.dense", "data.sparse", "data.weight", "data.id"};
  return keys.at(role);
}

std::vector<Use> uses_of(const job::Data& data) {
  std::vector<Use> uses;
  const auto add = [&](Use::Role role, const std::vector<std::string>& names) {
    for (std::size_t index = 0; index < names.size(); ++index) {
      uses.push_back({role, names[index], index});
    }
  };
  if (!data.label.empty()) add(Use::label, {data.label});
  add(Use::dense, data.dense);
  add(Use::sparse, data.sparse);
  if (!data.weight.empty()) add(Use::weight, {data.weight});
  if (!data.id.empty()) add(Use::id, {data.id});
  return uses;
}

std::optional<std::size_t> place_named(std::string_view name) {
  std::size_t number = 0;
  const auto parsed = std::from_chars(name.begin(), name.end(), number);
  if (parsed.ptr != name.end() || number == 0 || number > most_columns) return std::nullopt;
  return number - 1;
}

Rules::Rules(const job::Job& job)
    : labels_are_probabilities_(job.train.loss == "binary_cross_entropy" &&
                                job.train.losses.empty()) {}

const char* Rules::store_scalar(const Use& use, float value, Record& record) const {
  if (use.role == Use::weight) {
    record.weight = value;
    return value < 0 ? "is negative, which a weight cannot be" : nullptr;
  }
  record.label = value;
  const bool is_wrong = labels_are_probabilities_ && (value < 0 || value > 1);
  return is_wrong ? "is not from 0 to 1, as binary_cross_entropy needs" : nullptr;
}

}  // namespace troupe::data::records
