#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::job {

/// The known word that `word` most likely stands for. Of dotted names, one whose last part fits
/// counts as near, so a key in the wrong table finds its own.
std::string nearest(std::string_view word, const std::vector<std::string>& known);

/// "'x' is not one of a, b, c; did you mean 'a'?"
std::string not_one_of(std::string_view word, const std::vector<std::string>& known);

/// The nearest, if it is near enough to be taken for a slip.
std::optional<std::string> likely_meant(std::string_view word,
                                        const std::vector<std::string>& known);

}  // namespace troupe::job
