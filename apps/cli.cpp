#include "apps/cli.hpp"

#include <iostream>

#include <boost/program_options/parsers.hpp>

#include "messages/text.hpp"
#include "messages/version.hpp"

namespace troupe::apps {

std::optional<Arguments> parse_arguments(Command& command, int argc, char** argv) {
  command.shown.add_options()("help,h", "print this text")("version", "print the version");
  options::options_description all;
  all.add(command.shown).add(command.hidden);
  const auto error = [&](const std::string& cause) {
    return InputError(concat(printable(cause), "; see ", command.name, " --help"));
  };

  Arguments arguments;
  try {
    // An abbreviation would break as soon as a later release adds an option like it.
    const int style =
        options::command_line_style::default_style & ~options::command_line_style::allow_guessing;
    const auto parsed = options::command_line_parser(argc, argv).options(all).style(style).run();
    arguments.words = options::collect_unrecognized(parsed.options, options::include_positional);
    options::store(parsed, arguments.given);
    options::notify(arguments.given);
  } catch (const options::error& cause) {
    throw error(cause.what());
  }

  if (arguments.given.count("help") > 0) {
    std::cout << command.usage << '\n' << command.shown;
    return std::nullopt;
  }
  if (arguments.given.count("version") > 0) {
    std::cout << command.name << " (Troupe) " << version() << '\n';
    return std::nullopt;
  }
  if (arguments.words.size() > command.most_words) {
    throw error("unexpected argument " + quote(arguments.words[command.most_words]));
  }
  return arguments;
}

int guard(const std::function<ExitStatus()>& body) {
  try {
    return static_cast<int>(body());
  } catch (const std::exception& error) {
    std::cerr << "error: " + headline_of(error) + '\n';
    const bool is_input = dynamic_cast<const InputError*>(&error) != nullptr;
    return static_cast<int>(is_input ? ExitStatus::bad_input : ExitStatus::failed);
  }
}

}  // namespace troupe::apps
