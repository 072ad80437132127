#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "apps/bench/member.hpp"

namespace troupe::bench {

struct Cell {
  std::string_view name;
  std::variant<std::string_view, std::size_t, double, bool> value;
};

/// Prints a command's results on rank 0, as a table or as one JSON object for each row.
class Report {
 public:
  Report(const Member& member, const Settings& settings) : member_(member), json_(settings.json) {}

  void add(const std::vector<Cell>& row);

 private:
  void print_json(const std::vector<Cell>& row) const;
  void print_text(const std::vector<Cell>& row);

  const Member& member_;
  bool json_;
  bool has_heading_ = false;
};

}  // namespace troupe::bench
