#pragma once

// What the property tests and the fuzzers share. docs/formats.md says how to run them.

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/os/files.hpp"

namespace troupe::tests {

/// Makes choices by using up a string of bytes, so that a seed or a fuzzer can steer them.
class Dice {
 public:
  explicit Dice(std::string rolls) : rolls_(std::move(rolls)) {}
  static std::string rolls_for(std::uint32_t seed);

  /// 0 once the rolls are used up.
  std::size_t below(std::size_t bound);
  bool one_in(std::size_t times) { return below(times) == times - 1; }
  std::string bytes(std::size_t count);

  template <class Item>
  Item among(std::initializer_list<Item> items) {
    return items.begin()[below(items.size())];
  }

 private:
  std::string rolls_;
  std::size_t used_ = 0;
};

/// Valid input, and what `Parser::read` must make of it.
struct Sample {
  std::string contents;
  std::string meaning;
};

struct Parser {
  Sample (*draw)(Dice&);
  /// Makes a file of contents, adding what a blind change would break: a checksum, a length or
  /// gzip.
  std::string (*pack)(std::string_view contents);
  /// Gives a file to the real parser, and describes all that came of it. Throws `InputError`.
  std::string (*read)(std::string_view file);
};

extern const Parser idx_parser;
extern const Parser safetensors_parser;
extern const Parser manifest_parser;
extern const Parser csv_parser;
extern const Parser slots_parser;

/// Whether the parser accepts an input, whose first byte says if the rest is a file, contents to
/// pack, or rolls to draw a sample with. Throws if the parser misreads a sample, fails with
/// anything but an `InputError`, or gives a message that is unfit to print.
bool accepts(const Parser& parser, std::string_view input);

/// Three inputs for `accepts`, one of each kind, that stand for the same sample.
std::vector<std::string> valid_inputs(const Parser& parser, std::uint32_t seed);

/// Writes a file in a folder that lasts as long as the process.
os::Path scratch_file(const std::string& name, std::string_view contents);

std::string gzip(std::string_view contents);

}  // namespace troupe::tests
