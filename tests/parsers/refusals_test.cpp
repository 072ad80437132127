#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "tests/parsers/allocations.hpp"
#include "tests/parsers/harness.hpp"
#include "tests/support/checks.hpp"

namespace troupe::tests {
namespace {

using namespace std::string_literals;

/// `read` must give that cause, and take no more than `allowance` bytes to find it.
template <class Read>
void check_refusal(Read read, std::string_view cause, std::size_t allowance = 64 << 10) {
  const std::size_t before = bytes_allocated();
  const std::string message = message_from<InputError>(read);
  const std::size_t taken = bytes_allocated() - before;
  check_contains(message, cause);
  CHECK_MESSAGE(taken <= allowance, message);
}

/// It starts so, and the rest is a hole that takes no room.
os::Path huge_file(const std::string& name, std::string_view start) {
  os::Path path = scratch_file(name, start);
  std::filesystem::resize_file(path, 1 << 30);
  return path;
}

std::string repeated(std::string_view part, std::size_t times) {
  std::string text;
  while (times-- > 0) text += part;
  return text;
}

TEST_CASE("an IDX header takes no memory by what it claims") {
  const std::string largest = "\xff\xff\xff\xff";
  const std::pair<std::string, const char*> cases[] = {
      {"\0\0\x08\x41"s, "more than the limit of 64 dimensions"},
      {"\0\0\x08\x03"s + repeated(largest, 3), "impossible size"},
      {"\0\0\x08\x04\0\0\0\0"s + repeated(largest, 3), "impossible size"},
      {"\0\0\x08\x02\x7f\0\0\0\x7f\0\0\0"s, "the limit is this host's memory"},
      {"\0\0\x08\x01\x20\0\0\0..."s, "536870912 bytes, but it holds 3"},
      {"\0\0\x08\x01\0\0\0\x01"s + std::string(10 << 20, '.'), "too long"}};
  for (const auto& [contents, cause] : cases) {
    for (const std::string& file : {contents, gzip(contents)})
      check_refusal([&] { idx_parser.read(file); }, cause);
  }
}

TEST_CASE("nor does a safetensors header") {
  const auto entry = [](const std::string& shape, const char* offsets, const char* name = "a") {
    return concat('"', name, R"(":{"dtype":"U8","shape":[)", shape, R"(],"data_offsets":[)",
                  offsets, "]}");
  };
  const std::pair<std::string, const char*> cases[] = {
      {"\"a\":" + repeated("[", 1'000'000), "deeper than the limit of 32 levels"},
      {entry(repeated("1,", 4'000'000) + '1', "0,1"), "more than the limit of 4000000 values"},
      {entry(repeated("1,", 64) + '1', "0,1"), "more than the limit of 64 dimensions"},
      {entry("1099511627776", "0,1099511627776"), "cut short"},
      {entry("0,4294967296,4294967296", "0,0"), "is impossible"},
      {entry("1.5", "0,1"), "'1.5' is not a whole number"},
      {entry("1", "-2,-1"), "'-2' is not a whole number"},
      {entry("4", "0,4") + ',' + entry("2", "3,5", "b"), "tensors 'a' and 'b' overlap"},
      {R"("__metadata__":{"troupe_format":"2"})", "written by a later release"}};
  for (const auto& [entries, cause] : cases) {
    const os::Path file = scratch_file("odd", safetensors_parser.pack('{' + entries + "}\n12345"));
    check_refusal([&] { const checkpoint::SafetensorsFile opened(file); }, cause);
  }
  const os::Path file = huge_file("huge", "\x01\xe1\xf5\x05\0\0\0\0{"s);
  check_refusal([&] { const checkpoint::SafetensorsFile opened(file); },
                "longer than the limit of 100000000 bytes");
}

TEST_CASE("a manifest takes little more memory than its text, and lists only its own files") {
  const auto listing = [](const std::vector<std::string>& names) {
    std::vector<std::string> parts;
    parts.reserve(names.size());
    for (const std::string& name : names)
      parts.push_back(R"({"bytes":0,"crc32":0,"file":")" + name + "\"}");
    return manifest_parser.pack(R"({"format":1,"step":1,"cursor":{"epoch":1,"offset":0},"time":0,)"
                                R"("schedule":{"last_step":1,"lr":1},"job":"","parts":[)" +
                                join(parts) + "]}");
  };
  const std::pair<std::string, const char*> cases[] = {
      {repeated("[", 1'000'000), "deeper than the limit of 32 levels"},
      {'[' + repeated("1,", 4'000'000) + "1]", "more than the limit of 4000000 values"},
      {listing({"../other"}), "it lists '../other'"},
      {listing({".."}), "it lists '..'"},
      {listing({"a\\u0000b"}), "it lists 'a\\x00b'"},
      {listing({"a", "a"}), "it lists 'a' twice"},
      {R"({"format":2,"sha256":"?"})", "written by a later release"}};
  const os::Path folder = huge_file(checkpoint::manifest_name, "{").parent_path();
  check_refusal([&] { checkpoint::verify(folder); }, "larger than the limit of 67108864 bytes");
  for (const auto& [text, cause] : cases) {
    scratch_file(checkpoint::manifest_name, text);
    check_refusal([&] { checkpoint::verify(folder); }, cause, (64 << 10) + 4 * text.size());
  }
}

}  // namespace
}  // namespace troupe::tests
