#include "messages/text.hpp"
#include "runtime/checkpoint/manifest.hpp"
#include "runtime/data/records/record.hpp"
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

/// Parses a file whose label and only feature are its first two columns or slots.
void read_as(const std::string& kind, const os::Path& file) {
  job::Job job;
  job.data = {.kind = kind, .label = "1", .sparse = {"2"}};
  data::records::read_records(job, data::records::Input::of_file(file), [](const auto&) {});
}

TEST_CASE("a CSV or slot file is refused at its limit, however much of it is left") {
  // Joined gzip files are one, so these stand for a gigabyte each.
  const auto endless = [](const std::string& start, const std::string& part) {
    return gzip(start) + repeated(gzip(repeated(part, (1 << 20) / part.size())), 1 << 10);
  };
  constexpr std::size_t few_lines = 8 * data::records::longest_line_bytes;
  const std::tuple<const char*, std::string, const char*, std::size_t> cases[] = {
      {"csv", endless("1,a\n", "x"), ":2: the line is longer than the limit", few_lines},
      {"slots", endless("1 1 1 7\n", "7"), ":2: the line is longer than the limit", few_lines},
      {"csv", endless("1,a\n0,b\n1,\"", std::string(99, 'x') + '\n'),
       ":3: column 2: the quote that opens here is not closed within the limit", few_lines},
      {"csv", "1,a\n0,b\n1" + repeated(",", 65'536), ":3: has more than the limit of 65536 columns",
       16 << 20},
      {"slots", "1 1 4000000000 7", "up to the limit of 65536", 1 << 20},
      {"slots", "1:1" + repeated(" 2:7", 65'537), "more than the limit of 65536 values", 4 << 20}};
  for (const auto& [kind, contents, cause, allowance] : cases) {
    const os::Path file = scratch_file("records", contents);
    check_refusal([&, kind = kind] { read_as(kind, file); }, cause, allowance);
  }
}

}  // namespace
}  // namespace troupe::tests
