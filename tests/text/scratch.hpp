#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "messages/errors.hpp"
#include "runtime/os/files.hpp"

namespace troupe::test {

/// A folder that lasts for one test.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "troupe-text-XXXXXX";
    if (!::mkdtemp(name.data())) os::throw_system_error(name);
    folder = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  os::Path write(const std::string& name, std::string_view contents) const {
    os::OutputFile(folder / name, os::OutputFile::Mode::truncate).write(contents);
    return folder / name;
  }

  os::Path folder;
};

}  // namespace troupe::test

/// Checks that an expression throws an `InputError` whose message holds some words.
#define CHECK_REFUSED(expression, words) \
  CHECK_THROWS_WITH_AS(expression, doctest::Contains(words), troupe::InputError)
