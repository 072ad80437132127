#include "runtime/job/document.hpp"

#include <algorithm>

#include "messages/text.hpp"

namespace troupe::job {
namespace {

std::string place_of(const toml::source_region& region) {
  return concat(printable(*region.path), ':', region.begin.line, ':', region.begin.column);
}

std::string_view trim(std::string_view text) {
  const auto begin = text.find_first_not_of(" \t");
  if (begin == text.npos) return {};
  return text.substr(begin, text.find_last_not_of(" \t") - begin + 1);
}

std::string_view line_of(std::string_view text, std::size_t number) {
  while (number-- > 1) text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
  return trim(text.substr(0, text.find_first_of("\r\n")));
}

/// toml++ limits the nesting of values, but recurses through the parts of a dotted key.
void refuse_deep_keys(std::string_view text, const std::string& origin) {
  constexpr int most_parts = 1000;
  int parts = 1;
  std::vector<int> outer = {1};  // the parts before each inline table that is open
  char open = 0;                 // the quote or the comment
  for (std::size_t place = 0; place < text.size(); ++place) {
    const char letter = text[place];
    if (letter == '\n' || (open == 0 && letter == ',')) {
      parts = outer.back();
      open = 0;
    } else if (open != 0) {
      if (open == '"' && letter == '\\') ++place;
      if (open != '#' && letter == open) open = 0;
    } else if (letter == '"' || letter == '\'' || letter == '#') {
      open = letter;
    } else if (letter == '{') {
      outer.push_back(parts);
    } else if (letter == '}' && outer.size() > 1) {
      outer.pop_back();
    } else if (letter == '.' && ++parts > most_parts) {
      throw InputError(concat(origin, ':', std::ranges::count(text.substr(0, place), '\n') + 1,
                              ": a key has more than the limit of ", most_parts, " parts"));
    }
  }
}

toml::table parse_file(std::string_view text, const Path& file) {
  const std::string name = printable(file.string());
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw InputError(name + ": is UTF-16 text; save it as UTF-8");
  }
  refuse_deep_keys(text, name);
  try {
    return toml::parse(text, file.string());
  } catch (const toml::parse_error& error) {
    throw InputError(concat(place_of(error.source()),
                            ": not valid TOML: ", printable(error.description()), ", in ",
                            quote(line_of(text, error.source().begin.line))));
  }
}

/// A table whose one entry, "value", is what an override's right side stands for.
toml::table parse_value(const std::string& assignment, std::string_view text) {
  refuse_deep_keys(text, std::string(override_origin));
  try {
    toml::table holder = toml::parse(concat("value = ", text));
    if (holder.size() == 1) return holder;
  } catch (const toml::parse_error& error) {
    if (text.find_first_of("[{\"'") == 0) {
      throw InputError(concat(override_origin, ' ', quote(assignment),
                              ": not a valid TOML value: ", printable(error.description())));
    }
  }
  return toml::table{{"value", text}};
}

void apply_override(Document& document, const std::string& assignment) {
  const auto fail = [&](std::string_view cause) {
    return InputError(concat(override_origin, ' ', quote(assignment), ": ", cause));
  };
  const auto equals = assignment.find('=');
  std::string_view key = trim(std::string_view(assignment).substr(0, equals));
  if (equals == assignment.npos || key.empty() || std::ranges::count(key, '.') > 16) {
    throw fail("expected KEY=VALUE, as in train.epochs=3");
  }
  const std::string_view value = trim(std::string_view(assignment).substr(equals + 1));
  document.typed[std::string(key)] = value;
  toml::table* table = &document.table;
  for (auto dot = key.find('.'); dot != key.npos; dot = key.find('.')) {
    const std::string_view name = key.substr(0, dot);
    table = table->emplace<toml::table>(name).first->second.as_table();
    if (!table) throw fail(quote(name) + " is not a table");
    key.remove_prefix(dot + 1);
  }
  const toml::table holder = parse_value(assignment, value);
  table->insert_or_assign(key, *holder.get("value"));
}

}  // namespace

Document read_document(std::string_view text, const Path& file,
                       const std::vector<std::string>& overrides) {
  Document document{parse_file(text, file)};
  for (const std::string& assignment : overrides) apply_override(document, assignment);
  return document;
}

std::string origin_of(const toml::node& node) {
  return node.source().path ? place_of(node.source()) : std::string(override_origin);
}

}  // namespace troupe::job
