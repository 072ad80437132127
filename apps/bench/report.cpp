#include "apps/bench/report.hpp"

#include <iomanip>
#include <iostream>

#include <nlohmann/json.hpp>

#include "messages/text.hpp"

namespace troupe::bench {
namespace {

/// Words keep to the left of their column, and the rest to the right.
std::ostream& column_for(const Cell& cell) {
  const bool is_text = std::holds_alternative<std::string_view>(cell.value);
  return std::cout << (is_text ? std::left : std::right) << std::setw(is_text ? 22 : 16);
}

}  // namespace

void Report::add(const std::vector<Cell>& row) {
  if (member_.rank() != 0) return;
  json_ ? print_json(row) : print_text(row);
  std::cout << std::endl;
}

void Report::print_json(const std::vector<Cell>& row) const {
  nlohmann::ordered_json object;
  for (const Cell& cell : row) {
    std::visit([&](const auto& value) { object[std::string(cell.name)] = value; }, cell.value);
  }
  object["ranks"] = member_.size();
  object["transport"] = member_.group().transport();
  std::cout << object;
}

void Report::print_text(const std::vector<Cell>& row) {
  if (!std::exchange(has_heading_, true)) {
    std::cout << counted(member_.size(), "rank") << " over " << member_.group().transport() << '\n';
    for (const Cell& cell : row) column_for(cell) << cell.name;
    std::cout << '\n' << std::fixed << std::setprecision(2) << std::boolalpha;
  }
  for (const Cell& cell : row) {
    std::visit([&](const auto& value) { column_for(cell) << value; }, cell.value);
  }
}

}  // namespace troupe::bench
