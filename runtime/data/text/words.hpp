#pragma once

#include <functional>
#include <string_view>

namespace troupe::data {

/// Cuts valid UTF-8 as GPT-2 does before it merges: into contractions and runs of letters, of
/// numbers, of other signs and of white space. A space goes with the word after it.
void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit);

}  // namespace troupe::data
