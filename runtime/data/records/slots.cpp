#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "messages/text.hpp"
#include "runtime/data/records/cells.hpp"
#include "runtime/data/records/csv_row.hpp"
#include "runtime/data/records/record.hpp"

namespace troupe::data::records {
namespace {

/// The words of one line.
class Words {
 public:
  Words(std::string_view line, const Lines& lines)
      : line_(line), next_(line.begin()), lines_(lines) {}

  /// Empty at the end.
  std::string_view take() {
    const auto is_blank = [](char letter) { return letter == ' ' || letter == '\t'; };
    const char* begin = std::find_if_not(next_, line_.end(), is_blank);
    next_ = std::find_if(begin, line_.end(), is_blank);
    return {begin, next_};
  }

  /// `word` is a part of the line.
  template <class... Parts>
  [[noreturn, gnu::cold]] void fail(std::string_view word, const Parts&... cause) const {
    throw lines_.error(lines_.number(),
                       concat("column ", word.begin() - line_.begin() + 1, ": ", cause...));
  }

 private:
  std::string_view line_;
  const char* next_;
  const Lines& lines_;
};

template <class Number = std::uint64_t>
std::optional<std::uint64_t> whole_number(std::string_view word) {
  Number value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  return error == std::errc() && end == word.end() ? std::optional<std::uint64_t>(value)
                                                   : std::nullopt;
}

struct Slot {
  std::string name;
  std::vector<Use> uses;  ///< none if it is skipped
};

/// In the order that a MultiSlot line has them.
std::vector<Slot> slots_of(const job::Job& job) {
  const job::Data& data = job.data;
  const std::vector<Use> uses = uses_of(data);
  const auto is_numbered = [](const Use& use) {
    return use.role == Use::id || place_named(use.name);
  };
  const bool is_by_number = data.columns.empty() && std::ranges::all_of(uses, is_numbered);

  std::vector<Slot> slots;
  std::unordered_map<std::string, std::size_t> places;
  const auto add = [&](const std::string& name) {
    const auto [entry, is_new] = places.emplace(name, slots.size());
    if (is_new) slots.push_back({name});
    return entry->second;
  };
  for (const std::string& name : data.columns) add(name);
  if (slots.size() != data.columns.size()) throw job.error_at("data.columns", "lists a slot twice");
  for (const Use& use : uses) {
    if (use.role == Use::id && !places.contains(use.name)) continue;
    const auto number = place_named(use.name);
    while (is_by_number && slots.size() <= *number) add(std::to_string(slots.size() + 1));
    if (data.columns.empty() || places.contains(use.name)) {
      slots[add(use.name)].uses.push_back(use);
    } else if (number && *number < slots.size()) {
      slots[*number].uses.push_back(use);
    } else {
      throw job.error_at(use.key(), quote(use.name) + " is not among data.columns");
    }
  }
  return slots;
}

class SlotParser {
 public:
  explicit SlotParser(const job::Job& job)
      : data_(job.data), rules_(job), slots_(slots_of(job)), id_{data_.id, {{Use::id, data_.id}}} {
    for (std::size_t place = 0; place < slots_.size(); ++place) places_[slots_[place].name] = place;
    opens_with_id_ = !data_.id.empty() && !places_.contains(data_.id);
  }

  bool operator()(Lines& lines, Record& record) {
    while (const auto line = lines.next()) {
      const Words words(*line, lines);
      const std::string_view first = Words(words).take();
      if (first.empty() || is_comment(*line, data_.comment)) continue;
      record.clear(data_.dense.size(), data_.sparse.size());
      record.line = lines.number();
      seen_ = 0;
      const bool is_named = data_.slot_format == job::SlotFormat::automatic
                                ? first.find(':') != first.npos
                                : data_.slot_format == job::SlotFormat::named;
      is_named ? read_named(words, record) : read_multislot(words, record);
      if (!data_.label.empty() && !(seen_ & 1U << Use::label)) {
        words.fail(first, "the label, slot ", quote(data_.label), ", is missing");
      }
      return true;
    }
    return false;
  }

 private:
  void read_multislot(Words words, Record& record) {
    if (opens_with_id_) {
      read_counted(id_, words, record);
    } else if (Words ahead = words; ahead.take() == "1" && is_surely_id(ahead.take())) {
      words.take();
      words.take();
    }
    for (const Slot& slot : slots_) read_counted(slot, words, record);
    if (const std::string_view more = words.take(); !more.empty()) {
      words.fail(more, "the line goes on after the last slot, ", quote(slots_.back().name),
                 "; list all slots in data.columns",
                 data_.id.empty() ? ", and set data.id if lines open with one" : "");
    }
  }

  /// Of the first value of a line, where the job does not ask for ids. A number could as well be a
  /// slot that the job has forgotten.
  bool is_surely_id(std::string_view word) const {
    return data_.id.empty() && !slots_.front().uses.empty() && !word.empty() &&
           !plain_number(word) && !is_missing_number(word);
  }

  void read_counted(const Slot& slot, Words& words, Record& record) {
    const std::string_view word = words.take();
    if (word.empty()) words.fail(word, "the line ends before slot ", quote(slot.name));
    const auto count = whole_number(word);
    if (!count || *count > most_slot_values) {
      words.fail(word, "slot ", quote(slot.name), ": ", quote(word),
                 " is not a count of values, up to the limit of ", most_slot_values);
    }
    for (std::uint64_t taken = 0; taken < *count; ++taken) {
      const std::string_view value = words.take();
      if (value.empty()) {
        words.fail(value, "slot ", quote(slot.name), ": the line ends after ", taken, " of its ",
                   *count, " values");
      }
      for (const Use& use : slot.uses) store(use, value, words, record);
    }
  }

  void read_named(Words words, Record& record) {
    std::size_t last = 0;
    for (std::string_view word = words.take(); !word.empty(); word = words.take()) {
      const std::size_t colon = word.find(':');
      if (colon == word.npos) words.fail(word, quote(word), " is not of the form slot:value");
      const Slot* slot = find(word.substr(0, colon), last);
      if (!slot) continue;
      for (const Use& use : slot->uses) store(use, word.substr(colon + 1), words, record);
    }
  }

  /// Most lines have their slots in order, so the last one found and the next are tried first.
  const Slot* find(std::string_view name, std::size_t& last) const {
    if (last + 1 < slots_.size() && slots_[last + 1].name == name) return &slots_[++last];
    if (slots_[last].name == name) return &slots_[last];
    if (opens_with_id_ && name == id_.name) return &id_;
    const auto found = places_.find(std::string(name));
    return found == places_.end() ? nullptr : &slots_[last = found->second];
  }

  void store(const Use& use, std::string_view value, const Words& words, Record& record) {
    const char* fault = nullptr;
    if (use.role == Use::sparse) {
      const auto key =
          value.starts_with('-') ? whole_number<std::int64_t>(value) : whole_number(value);
      std::vector<std::uint64_t>& keys = record.keys[use.index];
      if (!key) fault = "is not a key: a whole number from -2^63 to 2^64 - 1";
      if (key > 0U) keys.push_back(*key);
      check_count(use, keys.size(), value, words);
    } else if (use.role != Use::dense && (seen_ & 1U << use.role)) {
      fault = "is a second value, but this slot takes one";
    } else if (use.role != Use::id) {
      const auto number = plain_number(value);
      fault = number ? rules_.store(use, *number, record) : "is not a number, or not a finite one";
      if (use.role == Use::dense) check_count(use, record.dense[use.index].size(), value, words);
    } else if (value.size() > longest_id_bytes) {
      words.fail(value, "the id is longer than the limit of ", longest_id_bytes, " bytes");
    } else {
      record.id = value;
    }
    if (fault) words.fail(value, "slot ", quote(use.name), ": ", quote(value), ' ', fault);
    seen_ |= 1U << use.role;
  }

  static void check_count(const Use& use, std::size_t count, std::string_view value,
                          const Words& words) {
    if (count <= most_slot_values) return;
    words.fail(value, "slot ", quote(use.name), ": has more than the limit of ", most_slot_values,
               " values");
  }

  const job::Data& data_;
  Rules rules_;
  std::vector<Slot> slots_;
  std::unordered_map<std::string, std::size_t> places_;
  Slot id_;
  bool opens_with_id_ = false;
  unsigned seen_ = 0;  ///< a bit for each role that the line has had
};

}  // namespace

std::vector<std::string> slot_order(const job::Job& job) {
  std::vector<std::string> names;
  for (const Slot& slot : slots_of(job)) names.push_back(slot.name);
  return names;
}

Parser slot_parser(const job::Job& job) { return SlotParser(job); }

}  // namespace troupe::data::records
