#include <algorithm>
#include <future>
#include <random>

#include <zlib.h>

#include "tests/data/samples.hpp"

namespace troupe::tests {
namespace {

constexpr int rows_per_file = 12'000;
constexpr Budget small{.resident_bytes = 1 << 16, .block_bytes = 1 << 14, .window_blocks = 4};

/// Long enough for gzip to write many blocks. Some rows span two lines.
std::string csv_file(unsigned seed) {
  std::mt19937_64 random(seed);
  std::string text = "A title\r\ny,x,key,note\r\n";
  for (int row = 0; row < rows_per_file; ++row) {
    text += concat(random() % 2, ',', random() % 1000, ',', random(),
                   row % 7 == 0 ? ",\"two\r\nlines\"\r\n" : ",\r\n");
  }
  return text;
}

std::string gzipped(std::string text) {
  z_stream stream{};
  REQUIRE(::deflateInit2(&stream, 1, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) == Z_OK);
  std::string packed(::deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  REQUIRE(::deflate(&stream, Z_FINISH) == Z_STREAM_END);
  packed.resize(stream.total_out);
  ::deflateEnd(&stream);
  return packed;
}

/// A plain file, an empty one, and two gzipped halves of a third that were joined.
struct Files {
  job::Job job = job_of("csv", "label = 'y'\ndense = 'x'\nsparse = 'key'");
  std::string plain = csv_file(1);
  std::string last = csv_file(2);
  std::string packed = gzipped(last.substr(0, 200'001)) + gzipped(last.substr(200'001));
  Statistics statistics{job};
  RecordSet set{
      job, {Input::of_text(plain), Input::of_text(""), Input::of_text(packed)}, statistics, small};

  std::vector<std::int64_t> order(std::uint64_t seed, std::int64_t epoch) const {
    std::vector<std::int64_t> places = indices_of(set);
    set.shuffle(seed, epoch, places);
    return places;
  }
};

TEST_CASE_FIXTURE(Files, "threads read from a streamed set what it gives when it is kept whole") {
  Statistics other(job);
  const RecordSet whole(job, {Input::of_text(plain), Input::of_text(last)}, other);
  REQUIRE(set.is_streamed());
  REQUIRE_FALSE(whole.is_streamed());
  REQUIRE(set.size() == 2 * rows_per_file);

  const Shape shape = statistics.shape();
  const auto agrees = [&](std::int64_t epoch) {
    return Batch(set, shape, order(0, epoch)) == Batch(whole, shape, order(0, epoch));
  };
  auto next_epoch = std::async(std::launch::async, agrees, 1);
  CHECK(agrees(0));
  CHECK(next_epoch.get());
}

TEST_CASE_FIXTURE(Files, "a streamed epoch is a shuffle that parses each block once") {
  std::vector<std::int64_t> shuffled = order(3, 0);
  CHECK(shuffled != order(3, 1));
  CHECK(shuffled != order(4, 0));
  CHECK(shuffled == order(3, 0));
  const auto is_next = [](std::int64_t one, std::int64_t other) {
    return one + 1 == other ? 1 : 0;
  };
  CHECK(std::inner_product(shuffled.begin(), shuffled.end() - 1, shuffled.begin() + 1, 0,
                           std::plus(), is_next) < 100);

  const Batch batch(set, statistics.shape(), shuffled);
  constexpr std::size_t packed_row_bytes = 27;
  CHECK(set.loads() == set.size() * packed_row_bytes / small.block_bytes + 1);
  std::sort(shuffled.begin(), shuffled.end());
  CHECK(shuffled == indices_of(set));
}

TEST_CASE_FIXTURE(Files, "a streamed file that changes is noticed") {
  char& label = plain[plain.find("note\r\n") + 6];
  label = label == '0' ? '1' : '0';
  check_contains(message_from<InputError>([&] { return Batch(set, statistics.shape(), {0}); }),
                 "text: has changed since the job started");
}

TEST_CASE_FIXTURE(Files, "a gzip file that is cut short or damaged is refused") {
  check_refused(job, packed.substr(0, packed.size() - 3), "text: the gzip stream is cut short");
  packed[packed.size() - 6] ^= 1;
  check_refused(job, packed, "text: the gzip stream is damaged");
}

}  // namespace
}  // namespace troupe::tests
