#include <set>
#include <utility>

#include "messages/text.hpp"
#include "runtime/data/records/cells.hpp"
#include "runtime/data/records/record_set.hpp"

namespace troupe::data::records {

std::vector<std::string> classes_in(const job::Job& job, const std::vector<Input>& inputs) {
  constexpr std::size_t most_classes = 100'000;
  const job::Data& data = job.data;
  if (data.kind != "csv" || data.label.empty() || !data.positive.empty() ||
      job.train.loss != "cross_entropy" || !job.train.losses.empty()) {
    return {};
  }
  job::Job as_text = job;  // an id is any text
  as_text.data.id = std::exchange(as_text.data.label, "");
  std::set<std::string> labels;
  try {
    for (const Input& input : inputs) {
      const Parser parse = csv_parser(as_text, input);
      Lines lines(input);
      for (Record record; labels.size() <= most_classes && parse(lines, record);) {
        if (record.id.empty() || is_missing_number(record.id)) continue;
        if (labels.empty() && (is_number(record.id) || truth_value(record.id))) return {};
        labels.insert(record.id);
      }
    }
  } catch (const InputError&) {  // the pass that packs them will say it in the job's own terms
  }
  if (labels.size() > most_classes) {
    throw job.error_at("data.label",
                       concat("has more than the limit of ", most_classes, " classes"));
  }
  return {labels.begin(), labels.end()};
}

std::int64_t count_records(const job::Job& job, const std::vector<Input>& inputs) {
  std::int64_t count = 0;
  for (const Input& input : inputs)
    read_records(job, input, [&](const Record& /*record*/) { ++count; });
  return count;
}

}  // namespace troupe::data::records
