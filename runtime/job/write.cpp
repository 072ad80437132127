#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <sstream>

#include <toml++/toml.h>

#include "messages/text.hpp"
#include "runtime/job/job_file.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::job {
namespace {

/// A key and its value as TOML.
struct Entry {
  std::string name;
  KeyClass key_class;
  std::string value;
};

std::vector<Entry> entries_of(const std::vector<Key>& keys, const std::vector<Key>& job_keys);

/// Spells a slot's value; the empty string stands for a key that is left out.
struct Speller {
  const std::vector<Key>& job_keys;

  std::string operator()(const bool* value) const { return *value ? "true" : "false"; }
  std::string operator()(const std::int64_t* value) const { return std::to_string(*value); }

  /// The shortest form that reads back exactly; the library would print 0.1 with 17 digits.
  std::string operator()(const double* value) const {
    std::array<char, 32> digits{};
    const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), *value).ptr);
    return text.find_first_of(".e") == text.npos ? text + ".0" : text;
  }

  std::string operator()(const std::string* value) const {
    return value->empty() ? "" : in_quotes(*value);
  }

  static std::string in_quotes(const std::string& value) {
    const toml::value text(value);
    std::ostringstream out;
    out << toml::toml_formatter(text, toml::format_flags::allow_unicode_strings);
    return std::move(out).str();
  }

  std::string operator()(const Path* value) const { return (*this)(&value->native()); }
  std::string operator()(const Choice& value) const { return (*this)(&value.names[value.get()]); }

  std::string operator()(Period* value) const {
    if (value->steps) return (*this)(&value->steps);
    std::string seconds = (*this)(&value->seconds);
    if (seconds.ends_with(".0")) seconds.resize(seconds.size() - 2);
    return concat('"', seconds, "s\"");
  }

  std::string operator()(const FreeTable& value) const {
    if (value.text->empty()) return {};
    toml::table table = toml::parse(*value.text);
    table.is_inline(true);
    return concat(table);
  }

  std::string operator()(const Word& value) const { return (*this)(value.text); }

  std::string operator()(const Words& value) const {
    std::vector<std::string> items(value.texts->size());
    std::ranges::transform(*value.texts, items.begin(), in_quotes);
    return items.empty() ? "" : '[' + join(items) + ']';
  }

  template <class Value>
  std::string operator()(std::map<std::string, Value>* values) const {
    std::vector<std::string> pairs;
    for (auto& [name, value] : *values) pairs.push_back(in_quotes(name) + " = " + (*this)(&value));
    return pairs.empty() ? "" : "{ " + join(pairs) + " }";
  }

  template <class Item>
  requires requires(Item& item) { keys_of(item, ""); }
  std::string operator()(Item* item) const {
    std::vector<std::string> pairs;
    for (const Entry& entry : entries_of(keys_of(*item, ""), job_keys)) {
      pairs.push_back(entry.name + " = " + entry.value);
    }
    return "{ " + join(pairs) + " }";
  }

  template <class Value>
  std::string operator()(std::optional<Value>* value) const {
    return *value ? (*this)(&**value) : "";
  }

  template <class Value>
  std::string operator()(std::vector<Value>* values) const {
    std::vector<std::string> items;
    for (Value& value : *values) items.push_back((*this)(&value));
    return items.empty() ? "" : '[' + join(items) + ']';
  }
};

std::vector<Entry> entries_of(const std::vector<Key>& keys, const std::vector<Key>& job_keys) {
  std::vector<Entry> entries;
  for (const Key& key : keys) {
    if (!holds(key.only_with, job_keys)) continue;
    std::string value = std::visit(Speller{job_keys}, key.slot);
    if (key.name == "cluster.device" && value.find(',') == value.npos) {
      value = value.substr(1, value.size() - 2);  // one kind for all workers is no list
    }
    if (!value.empty()) entries.push_back({key.name, key.key_class, std::move(value)});
  }
  return entries;
}

std::vector<Entry> entries_of(Job job) {
  const std::vector<Key> keys = keys_of(job);
  return entries_of(keys, keys);
}

std::map<std::string, std::string> values_of(const Job& job, KeyClass key_class) {
  std::map<std::string, std::string> values;
  for (const Entry& entry : entries_of(job)) {
    if (entry.key_class == key_class) values[entry.name] = entry.value;
  }
  return values;
}

}  // namespace

std::string to_toml(const Job& job) {
  std::string text;
  std::string open_table;
  for (const Entry& entry : entries_of(job)) {
    const auto dot = entry.name.rfind('.');
    if (dot != std::string::npos && entry.name.substr(0, dot) != open_table) {
      open_table = entry.name.substr(0, dot);
      text += concat("\n[", open_table, "]\n");
    }
    text += concat(entry.name.substr(dot + 1), " = ", entry.value, '\n');
  }
  return text;
}

std::vector<std::string> differences(const Job& before, const Job& after, KeyClass key_class) {
  auto old_values = values_of(before, key_class);
  auto new_values = values_of(after, key_class);
  for (const auto& entry : old_values) new_values.try_emplace(entry.first, "(not set)");
  std::vector<std::string> lines;
  for (const auto& [name, value] : new_values) {
    const std::string& old_value = old_values.try_emplace(name, "(not set)").first->second;
    if (old_value != value) lines.push_back(concat(name, ": ", old_value, " -> ", value));
  }
  return lines;
}

std::string digest_of(const Job& job) {
  std::string text;
  for (const auto& [name, value] : values_of(job, KeyClass::identity)) {
    text += concat(name, '=', value, '\n');
  }
  return concat(std::hex, plan::hash_of(text));
}

}  // namespace troupe::job
