// libFuzzer's entry points, for the parser that the build names in TROUPE_PARSER.

#include <cstdlib>

#include "messages/text.hpp"
#include "tests/parsers/harness.hpp"

using namespace troupe;

/// Writes the seed corpus into the folder that TROUPE_SEEDS names.
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const char* folder = std::getenv("TROUPE_SEEDS");
  for (std::uint32_t seed = 0; folder && seed < 40; ++seed) {
    int kind = 0;
    for (const std::string& input : tests::valid_inputs(tests::TROUPE_PARSER, seed)) {
      const os::Path path = os::Path(folder) / concat("seed-", seed, '-', kind++);
      os::OutputFile(path, os::OutputFile::Mode::truncate).write(input);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tests::accepts(tests::TROUPE_PARSER, {reinterpret_cast<const char*>(data), size});
  return 0;
}
