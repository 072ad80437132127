#pragma once

#include <iomanip>
#include <iostream>
#include <utility>

#include <nlohmann/json.hpp>

#include "apps/bench/member.hpp"
#include "messages/text.hpp"

namespace troupe::bench {

/// Prints a command's results on rank 0, as a table or as one JSON object for each row.
class Report {
 public:
  Report(const Member& member, const Settings& settings) : member_(member), json_(settings.json) {}

  void add(nlohmann::ordered_json row) {
    if (member_.rank() != 0) return;
    if (json_) {
      row.update({{"ranks", member_.size()}, {"transport", member_.group().transport()}});
      std::cout << row << std::endl;
      return;
    }
    if (!std::exchange(has_heading_, true)) {
      std::cout << counted(member_.size(), "rank") << " over " << member_.group().transport()
                << '\n';
      for (const auto& [name, value] : row.items()) column_for(value) << name;
      std::cout << '\n';
    }
    for (const auto& value : row) {
      column_for(value) << (value.is_string() ? value.get<std::string>()
                            : value.is_number_float()
                                ? concat(std::fixed, std::setprecision(2), value.get<double>())
                                : value.dump());
    }
    std::cout << std::endl;
  }

 private:
  /// Words keep to the left of their column, and the rest to the right.
  static std::ostream& column_for(const nlohmann::ordered_json& value) {
    return std::cout << (value.is_string() ? std::left : std::right)
                     << std::setw(value.is_string() ? 22 : 16);
  }

  const Member& member_;
  bool json_;
  bool has_heading_ = false;
};

}  // namespace troupe::bench
