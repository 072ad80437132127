// The two parsers that give records: CSV and slots. What a file means depends on the job, so the
// first byte of an input chooses the job's options, and the rest is the file.

#include <algorithm>
#include <bitset>
#include <cmath>
#include <limits>

#include "messages/text.hpp"
#include "runtime/data/records/cells.hpp"
#include "runtime/data/records/record_set.hpp"
#include "tests/parsers/harness.hpp"

namespace troupe::tests {
namespace {

namespace records = data::records;
using records::Record;
using Words = std::vector<std::string>;

enum Option { gzipped, listed, numbered, with_id, with_weight, with_words, with_marks, told };
using Options = std::bitset<8>;

const Words column_names = {"y", "x", "size", "town", "tags", "w", "id", "unused"};

Options options_of(std::string_view input) { return input.empty() ? 0 : input.front(); }

job::Job job_for(const std::string& kind, Options options) {
  const auto column = [&](int place) {
    return options[numbered] ? std::to_string(place + 1) : column_names[place];
  };
  job::Job job;
  job.train.loss = "binary_cross_entropy";
  job.data.kind = kind;
  job.data.label = column(0);
  job.data.dense = {column(1), column(2)};
  job.data.sparse = {column(3), column(4)};
  if (options[with_weight]) job.data.weight = column(5);
  if (options[listed]) job.data.columns = column_names;
  if (options[with_marks]) job.data.comment = "#";
  if (kind == "slots") {
    if (options[with_id]) job.data.id = "name";
    if (options[told]) {
      job.data.slot_format =
          options[with_words] ? job::SlotFormat::named : job::SlotFormat::multislot;
    }
    return job;
  }
  if (options[with_id]) job.data.id = column(6);
  if (options[with_words]) job.data.positive = {"yes"};
  if (options[with_marks]) job.data.missing = {"?"};
  if (options[told]) job.data.separator = ";";
  return job;
}

std::string describe(const Record& record) {
  std::string text = concat(record.label, ' ', record.weight, ' ', record.id);
  for (const auto& values : record.dense) text += concat(" [", join(values), ']');
  for (const auto& keys : record.keys) text += concat(" {", join(keys), '}');
  return text + '\n';
}

/// A multiple of a quarter, which every spelling holds exactly.
float draw_number(Dice& dice) {
  return static_cast<float>(dice.below(dice.among<std::size_t>({9, 40'000}))) /
         dice.among({1.F, 4.F, -4.F});
}

/// Ends its lines in one of three ways, and may put a mark before them and empty ones among them.
std::string file_of(const Words& lines, Options options, Dice& dice) {
  const std::string ending = dice.among({"\n", "\r\n", "\r"});
  std::string text;
  for (const std::string& line : lines) {
    if (dice.one_in(8)) text += (options[with_marks] ? "# a, \"remark" : "  ") + ending;
    text += line + (&line == &lines.back() && dice.one_in(2) ? "" : ending);
  }
  std::string file(1, static_cast<char>(options.to_ulong()));
  const bool is_ascii = std::ranges::all_of(text, [](signed char byte) { return byte > 0; });
  if (!is_ascii || !dice.one_in(3)) return file + dice.among({"", "\xef\xbb\xbf"}) + text;
  file += "\xff\xfe";
  for (const char letter : text) file += {letter, '\0'};
  return file;
}

/// How one program or person writes CSV.
class Dialect {
 public:
  Dialect(Options options, Dice& dice)
      : separator_(options[told] ? ';' : dice.among({',', ';', '\t', '|'})),
        decimal_(dice.among({'.', '.', ','})),
        quotes_all_(dice.one_in(4)),
        padding_(dice.among({"", "", " "})) {}

  std::string number(float value) const {
    std::string text = concat(value);
    std::ranges::replace(text, '.', decimal_);
    return text;
  }

  std::string row(Words cells) const {
    for (std::string& cell : cells) {
      if (!quotes_all_ && cell.find_first_of({separator_, '"', '\n'}) == cell.npos) continue;
      std::string quoted = "\"";
      for (const char letter : cell) quoted.append(letter == '"' ? 2 : 1, letter);
      cell = quoted + '"';
    }
    return join(cells, separator_ + padding_);
  }

 private:
  char separator_;
  char decimal_;
  bool quotes_all_;
  std::string padding_;
};

Words draw_cells(const Dialect& dialect, Options options, Dice& dice, Record& record) {
  const auto draw_text = [&]() -> std::string {
    return dice.among({"red", "New York", "a,b", "a;b|c\td", "6\" nail", "two\n\nlines", "größe"});
  };
  const std::string missing = options[with_marks] ? "?" : "";
  record.label = dice.among({0.F, 1.F});
  Words cells = {options[with_words] ? (record.label > 0 ? "yes" : "no") : concat(record.label)};
  for (std::vector<float>& values : record.dense) {
    // A first row with no number could be a header.
    if (cells.size() == 1 || !dice.one_in(4)) values = {draw_number(dice)};
    cells.push_back(values.empty() ? missing : dialect.number(values.front()));
  }
  for (std::size_t index = 0; index < record.keys.size(); ++index) {
    cells.push_back(dice.one_in(5) ? missing : draw_text());
    if (cells.back() != missing) record.keys[index] = {records::KeyMaker(index)(cells.back())};
  }
  const float weight = std::abs(draw_number(dice));
  const std::string id = draw_text();
  if (options[with_weight]) record.weight = weight;
  if (options[with_id]) record.id = id;
  cells.insert(cells.end(), {dialect.number(weight), id, draw_text()});
  return cells;
}

Sample draw_csv(Dice& dice) {
  const Options options = dice.below(256);
  const Dialect dialect(options, dice);
  Words lines;
  if (dice.one_in(4)) lines.emplace_back("Clicks of last week");
  if (!(options[listed] || options[numbered]) || dice.one_in(2)) {
    lines.push_back(dialect.row(column_names));
  }
  std::string meaning;
  for (std::size_t left = 2 + dice.below(5); left > 0; --left) {
    Record record;
    record.clear(2, 2);
    lines.push_back(dialect.row(draw_cells(dialect, options, dice, record)));
    if (dice.one_in(8)) lines.push_back(dialect.row(Words(column_names.size())));
    meaning += describe(record);
  }
  return {file_of(lines, options, dice), meaning};
}

/// The values of each slot that the job declares, in order.
std::vector<Words> draw_values(Options options, std::size_t width, Dice& dice, Record& record) {
  record.label = dice.among({0.F, 1.F, 0.25F});
  std::vector<Words> slots = {{concat(record.label)}};
  for (std::vector<float>& values : record.dense) {
    slots.emplace_back();
    for (std::size_t left = dice.one_in(5) ? 0 : width; left > 0; --left) {
      slots.back().push_back(concat(values.emplace_back(draw_number(dice))));
    }
  }
  for (std::vector<std::uint64_t>& keys : record.keys) {
    slots.emplace_back();
    for (std::size_t left = dice.below(4); left > 0; --left) {
      const std::uint64_t key =
          dice.below(dice.among<std::size_t>({3, std::numeric_limits<std::size_t>::max()}));
      if (key != 0) keys.push_back(key);
      slots.back().push_back(concat(key));
    }
  }
  if (options[with_weight]) record.weight = std::abs(draw_number(dice));
  if (options[with_weight] || options[listed]) slots.push_back({concat(record.weight)});
  if (options[listed]) slots.insert(slots.end(), {{"7"}, {"8", "0.5"}});
  if (options[with_id]) record.id = dice.among({"first", "17", "größe"});
  return slots;
}

Sample draw_slots(Dice& dice) {
  const Options options = dice.below(256);
  const std::size_t width = 1 + dice.below(3);
  Words lines;
  std::string meaning;
  for (std::size_t left = 1 + dice.below(5); left > 0; --left) {
    Record record;
    record.clear(2, 2);
    const std::vector<Words> slots = draw_values(options, width, dice, record);
    Words words;
    if (options[with_id]) words = {(options[with_words] ? "name:" : "1 ") + record.id};
    for (std::size_t place = 0; place < slots.size(); ++place) {
      const bool is_by_number = options[numbered] && !options[listed];
      const std::string name = is_by_number ? std::to_string(place + 1) : column_names[place];
      if (!options[with_words]) {
        words.push_back(concat(slots[place].size(), ' ', join(slots[place], " ")));
      } else if (!slots[place].empty()) {
        const std::string tokens = concat(name, ':', join(slots[place], concat(' ', name, ':')));
        words.insert(dice.one_in(3) ? words.begin() : words.end(), tokens);
        if (dice.one_in(6)) words.emplace_back("undeclared:a:b");
      }
    }
    lines.push_back(join(words, dice.among({" ", "\t", "  "})));
    meaning += describe(record);
  }
  return {file_of(lines, options, dice), meaning};
}

std::string pack(std::string_view contents) {
  if (!options_of(contents)[gzipped]) return std::string(contents);
  return contents.front() + gzip(contents.substr(1));
}

/// A sample, padded as the shape says, must hold what its record did.
void check_sample(const records::RecordSet& set, const records::Shape& shape, std::int64_t index,
                  const Record& record) {
  std::vector<std::int64_t> wanted_keys;
  for (std::size_t slot = 0; slot < record.keys.size(); ++slot) {
    ensure(record.keys[slot].size() <= shape.key_widths[slot], "a slot's keys fit its width");
    wanted_keys.insert(wanted_keys.end(), record.keys[slot].begin(), record.keys[slot].end());
    wanted_keys.resize(wanted_keys.size() + shape.key_widths[slot] - record.keys[slot].size());
  }
  std::vector<float> input(shape.moments.size());
  std::vector<std::int64_t> keys(wanted_keys.size());
  std::vector<std::uint8_t> id(shape.id_bytes);
  float target = 0;
  float weight = 0;
  set.read({&index, 1}, shape, {input.data(), keys.data(), &target, &weight, id.data()});
  ensure(keys == wanted_keys && target == record.label && weight == record.weight,
         "a sample is its record");
  ensure(target >= 0 && target <= 1 && weight >= 0, "the label and the weight are in range");
  ensure(std::ranges::all_of(input, [](float value) { return std::isfinite(value); }),
         "dense values are finite");
}

/// Reads it twice: from end to end, and as a streamed set, which goes back to marks in the file.
std::string read(const std::string& kind, std::string_view input) {
  constexpr std::size_t checked_records = 32;
  const os::Path path = scratch_file("records", input.substr(input.empty() ? 0 : 1));
  job::Job job = job_for(kind, options_of(input));
  job.origins[""] = path.parent_path() / "job.toml";
  std::vector<Record> first;
  std::string meaning;
  records::read_records(job, records::Input::of_file(path), [&](const Record& record) {
    if (first.size() < checked_records) first.push_back(record);
    meaning += describe(record);
  });

  records::Statistics statistics(job);
  const records::RecordSet set(
      job, {records::Input::of_file(path)}, statistics,
      {.resident_bytes = 0, .block_bytes = 1 + meaning.size() / 2, .window_blocks = 1});
  const records::Shape shape = statistics.shape();
  for (; !first.empty(); first.pop_back()) {
    try {
      check_sample(set, shape, std::ssize(first) - 1, first.back());
    } catch (const InputError& refusal) {
      throw std::logic_error(concat("what was read once is refused later: ", refusal.what()));
    }
  }
  return meaning;
}

}  // namespace

const Parser csv_parser{draw_csv, pack, [](std::string_view input) { return read("csv", input); }};
const Parser slots_parser{draw_slots, pack,
                          [](std::string_view input) { return read("slots", input); }};

}  // namespace troupe::tests
