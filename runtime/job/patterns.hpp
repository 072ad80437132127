#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "messages/text.hpp"
#include "runtime/job/job.hpp"
#include "runtime/job/suggest.hpp"

namespace troupe::job {

/// A pattern that matches nothing is most likely misspelt, so this throws `InputError` for one.
inline void check_patterns(const Job& job, const std::string& key,
                           const std::vector<std::string>& patterns,
                           const std::vector<std::string>& names) {
  for (const std::string& pattern : patterns) {
    const auto fits = [&](const std::string& name) { return matches({pattern}, name); };
    if (std::ranges::any_of(names, fits)) continue;
    throw job.error_at(key, concat(quote(pattern), " matches no parameter; the nearest name is ",
                                   quote(nearest(pattern, names))));
  }
}

}  // namespace troupe::job
