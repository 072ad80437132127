#include "tests/parsers/harness.hpp"

#include <algorithm>
#include <random>

#define ZLIB_CONST
#include <zlib.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/scratch.hpp"

namespace troupe::tests {
namespace {

enum InputKind : char { as_file, as_contents, as_rolls, input_kinds };

const os::Path& scratch_folder() {
  static const os::ScratchFolder folder;
  return folder.path();
}

void check_round_trip(const Parser& parser, std::string_view rolls) {
  Dice dice{std::string(rolls)};
  const Sample sample = parser.draw(dice);
  const std::string found = parser.read(parser.pack(sample.contents));
  if (found == sample.meaning) return;
  throw std::logic_error(concat(printable(sample.contents), "\nwas read as\n", printable(found),
                                "\nand not as\n", printable(sample.meaning)));
}

void check_message(const std::string& message) {
  constexpr std::size_t longest = 4000;
  ensure(message.find(scratch_folder().string()) != std::string::npos,
         "a refusal names the file: " + message);
  ensure(message == printable(message), "a refusal has no control characters: " + message);
  ensure(message.size() <= longest, "a refusal is short: " + message);
}

}  // namespace

std::string Dice::rolls_for(std::uint32_t seed) {
  std::string rolls(1024, '\0');
  std::ranges::generate(rolls, std::mt19937(seed));
  return rolls;
}

std::size_t Dice::below(std::size_t bound) {
  std::size_t roll = 0;
  for (std::size_t left = bound - 1; left > 0 && used_ < rolls_.size(); left >>= 8) {
    roll = roll << 8 | static_cast<unsigned char>(rolls_[used_++]);
  }
  return roll % bound;
}

std::string Dice::bytes(std::size_t count) {
  std::string drawn(count, '\0');
  for (char& byte : drawn) byte = static_cast<char>(below(256));
  return drawn;
}

bool accepts(const Parser& parser, std::string_view input) {
  if (input.empty()) return false;
  const int kind = static_cast<unsigned char>(input.front()) % input_kinds;
  input.remove_prefix(1);
  if (kind == as_rolls) {
    check_round_trip(parser, input);
    return true;
  }
  try {
    parser.read(kind == as_contents ? parser.pack(input) : input);
    return true;
  } catch (const InputError& refusal) {
    check_message(refusal.what());
    return false;
  }
}

std::vector<std::string> valid_inputs(const Parser& parser, std::uint32_t seed) {
  const std::string rolls = Dice::rolls_for(seed);
  Dice dice(rolls);
  const std::string contents = parser.draw(dice).contents;
  return {char{as_file} + parser.pack(contents), char{as_contents} + contents,
          char{as_rolls} + rolls};
}

os::Path scratch_file(const std::string& name, std::string_view contents) {
  os::Path path = scratch_folder() / name;
  std::filesystem::remove(path);  // ext4 would write a file that was truncated out to the disk
  os::OutputFile(path, os::OutputFile::Mode::truncate).write(contents);
  return path;
}

std::string gzip(std::string_view contents) {
  constexpr int small_window = 9;
  constexpr int with_gzip_header = 16;
  z_stream stream{};
  ::deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, small_window + with_gzip_header, 1,
                 Z_DEFAULT_STRATEGY);
  std::string packed(::deflateBound(&stream, contents.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(contents.data());
  stream.avail_in = contents.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  ensure(::deflate(&stream, Z_FINISH) == Z_STREAM_END, "the contents fit their bound");
  packed.resize(stream.total_out);
  ::deflateEnd(&stream);
  return packed;
}

}  // namespace troupe::tests
