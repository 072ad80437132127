#pragma once

// What all commands share.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/variables_map.hpp>

#include "messages/errors.hpp"

namespace troupe::apps {

namespace options = boost::program_options;

struct Command {
  std::string_view name;
  std::string_view usage;
  options::options_description shown{"Options", 100};
  options::options_description hidden;
  std::size_t most_words = 0;  ///< that are not options
};

struct Arguments {
  options::variables_map given;
  std::vector<std::string> words;
};

/// Empty once it has answered --help or --version. Throws `InputError`.
std::optional<Arguments> parse_arguments(Command& command, int argc, char** argv);

/// Runs a command's body, and turns an exception into a message and an exit status.
int guard(const std::function<ExitStatus()>& body);

}  // namespace troupe::apps
