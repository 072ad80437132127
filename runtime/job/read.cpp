#include <algorithm>
#include <charconv>
#include <cmath>

#include <utf8.h>

#include "messages/text.hpp"
#include "runtime/job/document.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/job/suggest.hpp"
#include "runtime/job/trainers.hpp"
#include "runtime/job/validate.hpp"
#include "runtime/os/files.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::job {
namespace {

constexpr std::size_t largest_file_bytes = 4 << 20;

std::string describe(const Range& range) {
  const auto number = [](double value) {
    return value == std::floor(value) ? concat(static_cast<std::int64_t>(value)) : concat(value);
  };
  if (range.low == range.high) return number(range.low);
  std::string low = (range.above_low ? "above " : "at least ") + number(range.low);
  if (range.high == Range{}.high) return low;
  return low + (range.below_high ? " and below " : " and at most ") + number(range.high);
}

/// The seconds in "90s", "1.5 h" or "10min", from a millisecond to a year.
std::optional<double> parse_time(std::string_view text) {
  static const std::map<std::string_view, double> units = {
      {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86'400}};
  double count = 0;
  text.remove_prefix(std::from_chars(text.begin(), text.end(), count).ptr - text.begin());
  const auto unit = units.find(text.substr(text.starts_with(' ') ? 1 : 0));
  const double seconds = unit == units.end() ? 0 : count * unit->second;
  return seconds >= 1e-3 && seconds <= 366 * 86'400 ? std::optional(seconds) : std::nullopt;
}

/// Fills a job from a document, key by key.
class Reader {
 public:
  Reader(const Path& file, LoadedJob& loaded)
      : file_(file), job_(loaded.job), notices_(loaded.notices), job_keys_(keys_of(job_)) {
    job_.origins[""] = printable(file.string());
  }

  void read(const Document& document) {
    typed_ = document.typed;
    add_tables(document.table["tables"].node());
    read_table(document.table, "", job_keys_);
    release_stale_net_map();
  }

 private:
  /// Each brings its keys into the schema.
  void add_tables(const toml::node* node) {
    constexpr std::size_t most_tables = 256;
    if (!node) return;
    job_.origins["tables"] = origin_of(*node);
    const auto error = [&](const auto&... cause) {
      return job_.error_at("tables", concat(cause...));
    };
    if (!node->is_table()) throw error("must be tables, as in [tables.embedding]");
    if (node->as_table()->size() > most_tables) throw error("may have at most ", most_tables);
    for (const auto& [word, options] : *node->as_table()) {
      const std::string name(word.str());
      job_.origins["tables"] = job_.origins["tables." + name] = origin_of(options);
      if (!options.is_table())
        throw error(quote(name), " belongs to one table, as in [tables.embedding]");
      if (!is_plain_name(name)) throw error(quote(name), not_a_plain_name);
      job_.tables[name];
    }
    job_keys_ = keys_of(job_);
  }

  void read_table(const toml::table& table, const std::string& prefix,
                  const std::vector<Key>& keys) {
    reject_unknown(table, prefix, keys);
    for (const Key& key : keys) {
      const toml::node* node = table.at_path(key.name.substr(prefix.size())).node();
      if (node) job_.origins[key.name] = origin_of(*node);
      if (!holds(key.only_with, job_keys_)) {
        if (node) reject_meaningless(key);
      } else if (node) {
        std::visit([&](const auto& slot) { assign(key, *node, slot); }, key.slot);
      } else if (key.required) {
        throw job_.error_at(key.name, "is missing");
      }
      if (key.once_read) key.once_read();
    }
  }

  void reject_unknown(const toml::table& table, const std::string& prefix,
                      const std::vector<Key>& keys) {
    for (const auto& [word, node] : table) {
      const std::string name = prefix + std::string(word.str());
      const bool quoted_dots = word.str().find('.') != std::string_view::npos;
      if (!quoted_dots && std::ranges::count(keys, name, &Key::name) > 0) continue;
      if (node.is_table() && node.as_table()->empty()) continue;  // its keys are commented out
      job_.origins[name] = origin_of(node);
      if (quoted_dots) throw job_.error_at(name, "unknown key; leave out the quotes around it");
      const bool holds_keys = std::ranges::any_of(
          keys, [&](const Key& key) { return key.name.starts_with(name + '.'); });
      if (holds_keys && !node.is_table()) {
        throw job_.error_at(name, concat("must be a table, as in [", name, ']'));
      }
      if (!holds_keys) throw job_.error_at(name, unknown(name, node, keys));
      reject_unknown(*node.as_table(), name + '.', keys);
    }
  }

  static std::string unknown(const std::string& name, const toml::node& node,
                             const std::vector<Key>& keys) {
    const bool is_section = node.is_table() && name.find('.') == name.npos;
    std::vector<std::string> known;
    known.reserve(keys.size());
    for (const Key& key : keys) {
      known.push_back(is_section ? key.name.substr(0, key.name.find('.')) : key.name);
    }
    return concat("unknown key; did you mean ", quote(nearest(name, known)), '?');
  }

  bool is_overridden(const std::string& name) const {
    return job_.origins.contains(name) && job_.origins.at(name) == override_origin;
  }

  /// A run's job.toml records its cut of the model, which suits only the pipeline that it ran on.
  void release_stale_net_map() {
    Cluster& cluster = job_.cluster;
    const bool interleaves = cluster.schedule == Schedule::interleaved;
    const std::int64_t chunks = cluster.stages * (interleaves ? cluster.chunks.value_or(2) : 1);
    const bool reshaped = is_overridden("cluster.stages") || is_overridden("cluster.schedule") ||
                          is_overridden("cluster.chunks");
    if (!reshaped || is_overridden("cluster.net_map") || cluster.net_map.empty() ||
        std::ssize(cluster.net_map) == chunks) {
      return;
    }
    cluster.net_map.clear();
    notices_.emplace_back(
        "cluster.net_map is ignored: it is for another pipeline than --set asks for");
  }

  // `--set` cannot remove a key, so changing a kind with it must not trip over the file's options.
  void reject_meaningless(const Key& key) {
    const Condition& condition = key.only_with;
    const std::string cause =
        concat("does not apply when ", condition.key, " is ",
               quote(value_for(condition, job_keys_)), "; it is for ", join(condition.values));
    // The key that it depends on may itself have lost its meaning.
    const auto parent = std::ranges::find(job_keys_, condition.key, &Key::name);
    const bool is_moot =
        !holds(parent->only_with, job_keys_) && is_overridden(parent->only_with.key);
    if (is_overridden(key.name) || !(is_overridden(condition.key) || is_moot)) {
      // Users register kinds of their own, so any word has passed for one.
      const std::string kind = value_for(condition, job_keys_);
      const bool is_free = condition.key == "model.kind" || condition.key == "data.kind";
      const auto meant = is_free ? likely_meant(kind, condition.values) : std::nullopt;
      if (!meant) throw job_.error_at(key.name, cause);
      throw job_.error_at(condition.key, concat(quote(kind), " takes no ", key.name,
                                                "; did you mean ", quote(*meant), '?'));
    }
    notices_.push_back(concat(key.name, " is ignored: it ", cause));
  }

  [[noreturn]] void reject(const Key& key, const toml::node& node, std::string_view wanted) const {
    std::string found = node.is_table() ? "a table" : node.is_array() ? "a list" : "";
    if (node.is_string()) found = "the text " + quote(node.as_string()->get());
    if (node.is_floating_point()) found = concat(node.as_floating_point()->get());
    if (found.empty()) node.visit([&](const auto& value) { found = concat(value); });
    throw job_.error_at(key.name, concat("must be ", wanted, ", not ", found));
  }

  void check_range(const Key& key, const toml::node& node, double value) const {
    const Range& range = key.range;
    if (!std::isfinite(value)) reject(key, node, "a finite number");
    if (value < range.low || value > range.high || (range.above_low && value == range.low) ||
        (range.below_high && value == range.high)) {
      reject(key, node, describe(range));
    }
  }

  void assign(const Key& key, const toml::node& node, bool* slot) const {
    if (!node.is_boolean()) reject(key, node, "true or false");
    *slot = node.as_boolean()->get();
  }

  void assign(const Key& key, const toml::node& node, std::int64_t* slot) const {
    const double value = node.is_floating_point() ? node.as_floating_point()->get() : NAN;
    if (node.is_integer()) {
      *slot = node.as_integer()->get();
    } else if (value == std::floor(value) && std::abs(value) < 1e15) {  // such as 1e4
      *slot = static_cast<std::int64_t>(value);
    } else {
      reject(key, node, "a whole number");
    }
    check_range(key, node, static_cast<double>(*slot));
  }

  void assign(const Key& key, const toml::node& node, double* slot) const {
    if (!node.is_number()) reject(key, node, "a number");
    *slot = node.is_integer() ? static_cast<double>(node.as_integer()->get())
                              : node.as_floating_point()->get();
    check_range(key, node, *slot);
  }

  void assign(const Key& key, const toml::node& node, std::string* slot) const {
    // On the command line, 2030_01_31 or 0.10 is a bare word if the key wants one.
    const bool is_word = !node.is_string() && node.is_value() && typed_.contains(key.name);
    if (!node.is_string() && !is_word) reject(key, node, "text in quotes");
    *slot = is_word ? typed_.at(key.name) : node.as_string()->get();
    if (slot->empty() || slot->find('\0') != slot->npos) reject(key, node, "a name");
  }

  void assign(const Key& key, const toml::node& node, Path* slot) const {
    const bool is_override = origin_of(node) == override_origin;
    std::string text;
    assign(key, node, &text);
    const char* home = std::getenv("HOME");
    if (text.starts_with("~/") && home) text.replace(0, 1, home);
    const bool beside_file = !is_override && key.name != "output";
    *slot = std::filesystem::absolute(beside_file ? file_.parent_path() / text : Path(text));
    // Workers get the job as TOML, which holds nothing else.
    if (!utf8::is_valid(slot->native()))
      throw job_.error_at(key.name, "the path is not valid UTF-8");
  }

  template <class Value>
  void assign(const Key& key, const toml::node& node, std::optional<Value>* slot) const {
    assign(key, node, &slot->emplace());
  }

  /// A single value needs no list.
  template <class Value>
  void assign(const Key& key, const toml::node& node, std::vector<Value>* slot) const {
    slot->clear();
    if (std::is_arithmetic_v<Value> && node.is_string()) reject(key, node, "a list of numbers");
    if (!node.is_array()) return assign(key, node, &slot->emplace_back());
    for (const toml::node& item : *node.as_array()) assign(key, item, &slot->emplace_back());
  }

  void assign(const Key& key, const toml::node& node, const Word& slot) const {
    // As a missing value may be, and so that --set can take a column out of use.
    if (node.value_or(std::string_view("-")).empty()) return slot.text->clear();
    if (!node.is_integer()) return assign(key, node, slot.text);
    *slot.text = std::to_string(node.as_integer()->get());
  }

  void assign(const Key& key, const toml::node& node, const Words& slot) const {
    const auto add = [&](const toml::node& item) {
      assign(key, item, Word{&slot.texts->emplace_back()});
    };
    slot.texts->clear();
    if (!node.is_array()) return add(node);
    for (const toml::node& item : *node.as_array()) add(item);
  }

  template <class Value>
  void assign(const Key& key, const toml::node& node, std::map<std::string, Value>* slot) const {
    if (!node.is_table()) reject(key, node, "a table, as in { name = ... }");
    for (const auto& [name, value] : *node.as_table())
      assign(key, value, &(*slot)[std::string(name.str())]);
  }

  void assign(const Key& key, const toml::node& node, Period* slot) const {
    if (node.is_number()) return assign(key, node, &slot->steps);
    const auto seconds = parse_time(node.value_or(std::string_view()));
    if (!seconds) {
      reject(key, node, R"(a number of steps, or a time such as "30s", "10m" or "2h")");
    }
    *slot = {.seconds = *seconds};
  }

  void assign(const Key& key, const toml::node& node, const Choice& slot) const {
    if (!node.is_string()) reject(key, node, "one of " + join(slot.names));
    const std::string& word = node.as_string()->get();
    const auto found = std::ranges::find(slot.names, word);
    if (found == slot.names.end()) throw job_.error_at(key.name, not_one_of(word, slot.names));
    slot.set(found - slot.names.begin());
  }

  void assign(const Key& key, const toml::node& node, const FreeTable& slot) const {
    if (!node.is_table()) reject(key, node, "a table");
    toml::table table = *node.as_table();
    table.is_inline(false);
    *slot.text = concat(table);
  }

  void assign(const Key& key, const toml::node& node, std::vector<ParameterGroup>* slot) {
    assign_entries(key, node, *slot, {.options = job_.optimizer.options},
                   R"({ match = "*.bias", lr = 0.1 })");
  }

  void assign(const Key& key, const toml::node& node, std::vector<Stage>* slot) {
    assign_entries(key, node, *slot, {}, R"({ workers = 4, device = "cpu" })");
  }

  void assign(const Key& key, const toml::node& node, std::vector<NamedLoss>* slot) {
    assign_entries(key, node, *slot, {}, R"({ name = "price", kind = "mse" })");
  }

  template <class Entry>
  void assign_entries(const Key& key, const toml::node& node, std::vector<Entry>& entries,
                      const Entry& defaults, std::string_view example) {
    const std::string wanted = concat("a list such as [", example, ']');
    if (!node.is_array()) reject(key, node, wanted);
    for (const toml::node& item : *node.as_array()) {
      if (!item.is_table()) reject(key, item, wanted);
      const std::string prefix = concat(key.name, '[', entries.size(), "].");
      Entry entry = defaults;
      read_table(*item.as_table(), prefix, keys_of(entry, prefix));
      entries.push_back(std::move(entry));
    }
  }

  const Path& file_;
  Job& job_;
  std::vector<std::string>& notices_;
  std::vector<Key> job_keys_;
  std::map<std::string, std::string> typed_;
};

}  // namespace

LoadedJob parse(std::string_view text, const Path& file,
                const std::vector<std::string>& overrides) {
  LoadedJob loaded;
  Reader(file, loaded).read(read_document(text, file, overrides));
  if (loaded.job.output.empty())
    loaded.job.output = std::filesystem::absolute("runs" / file.stem());
  Cluster& cluster = loaded.job.cluster;
  if (!loaded.job.origins.contains("cluster.workers")) {
    // In whole replicas, until the hosts have told how many GPUs they have.
    const std::int64_t replica = cluster.replica_size();
    const std::int64_t wanted =
        cluster.hosts.empty() ? cluster.cpu_workers.value_or(1) : std::ssize(cluster.hosts);
    cluster.workers = plan::divide_up(wanted, replica) * replica;
  }
  settle_trainer(loaded.job, loaded.notices);
  settle_inference(loaded.job, loaded.notices);
  validate(loaded.job);
  return loaded;
}

LoadedJob load(const Path& file, const std::vector<std::string>& overrides) {
  return parse(os::read_input(file, largest_file_bytes), file, overrides);
}

}  // namespace troupe::job
