#include "tests/data/samples.hpp"

namespace troupe::tests {
namespace {

const char* const counted_lines =
    "1 1 2 0.5 -2 1 7 2 8 18446744073709551615\n1 0 2 1.5 4 1 0 1 9\n";

job::Job slots_job(const std::string& more = "") {
  return job_of("slots", "label = 'click'\ndense = 'sizes'\nsparse = ['user', 'tags']\n" + more);
}

TEST_CASE("MultiSlot lines give their values, and each slot is padded to its longest") {
  const Batch batch = samples_of(slots_job(), counted_lines);
  CHECK(batch.target == Floats{1, 0});
  CHECK(batch.input == Floats{0.5, -2, 1.5, 4});
  CHECK(batch.keys == Keys{7, 8, -1, 0, 9, 0});
}

TEST_CASE("other ways to write the same instances give the same samples") {
  const std::string named =
      "tags:8 sizes:0.5 other:x user:7 click:1 tags:18446744073709551615 sizes:-2\n"
      "click:0 sizes:1.5 sizes:4 tags:9\n";
  const Batch wanted = samples_of(slots_job(), counted_lines);
  for (const std::string& text : {named, std::string(counted_lines)}) {
    INFO(text);
    CHECK(samples_of(slots_job(), text) == wanted);
    CHECK(samples_of(slots_job(), "\ufeff" + replaced(text, "\n", " \r\n\r\n")) == wanted);
    CHECK(samples_of(slots_job(), replaced(text, " ", "\t ")) == wanted);
    CHECK(samples_of(slots_job("comment = '#'"), "# Monday\n" + text) == wanted);
  }
  CHECK(samples_of(job_of("slots", "label = 1\ndense = 2\nsparse = [3, 4]"), counted_lines) ==
        wanted);
  CHECK(samples_of(slots_job("columns = ['tags', 'unused', 'sizes', 'user', 'click']"),
                   "2 8 18446744073709551615 2 a b 2 0.5 -2 1 7 1 1\n"
                   "1 9 1 0 2 1.5 4 1 0 1 0\n") == wanted);
}

TEST_CASE("an empty dense slot takes the means of the others") {
  const Batch batch = samples_of(slots_job(), concat(counted_lines, "1 1 1 0 1 7 1 7\n"));
  CHECK(batch.input == Floats{0.5, -2, 1.5, 4, 1, 1});
}

TEST_CASE("instances have ids and weights") {
  const job::Job job = job_of("slots", "label = 'y'\nsparse = 'k'\nweight = 'w'\nid = 'name'");
  const Batch batch = samples_of(job, "1 ab 1 1 1 5 1 0.5\n1 17 1 0 1 6 1 2\n");
  CHECK(batch.id == "ab17");
  CHECK(batch.weight == Floats{0.5, 2});
  CHECK(samples_of(job, "name:ab y:1 k:5 w:0.5\nw:2 k:6 y:0 name:17\n") == batch);
  CHECK(samples_of(slots_job(), "1 first 1 1 1 3 1 7 1 8\n").keys == Keys{7, 8});
}

TEST_CASE("a broken slot file is refused with its line and column") {
  const auto refuses = [](const std::string& line, std::string_view words) {
    check_refused(slots_job(), counted_lines + line, words);
  };
  refuses("1 1 2 1 1 1 7\n", "text:3: column 14: the line ends before slot 'tags'");
  refuses("1 1 2 1 1 1 7 3 8\n", "text:3: column 18: slot 'tags': the line ends after 1 of its 3");
  refuses("1 1 2 1 1 1 7 1 8 1 9\n", "text:3: column 19: the line goes on after the last slot");
  refuses("1 1 2 1 1 1 7x 1 8\n", "text:3: column 13: slot 'user': '7x' is not a key");
  refuses("1 1 2 1 1 1 18446744073709551616 1 8\n", "is not a key");
  refuses("1 1 2 1 nan 1 7 1 8\n", "text:3: column 9: slot 'sizes': 'nan' is not a number");
  refuses("1 1 x 1 1\n", "text:3: column 5: slot 'sizes': 'x' is not a count");
  refuses("1 1 3 1 1 1 1 7 1 8\n", "text:3: the dense slot 'sizes' has 3 values, but 2");
  refuses("user:1\n", "text:3: column 1: the label, slot 'click', is missing");
  refuses("click:1 click:0\n", "text:3: column 15: slot 'click': '0' is a second value");
  refuses("click:1 user\n", "text:3: column 9: 'user' is not of the form slot:value");
  check_refused(job_of("slots", "label = 'y'\nsparse = 'user'"), "y:1 usr:3\n",
                "no instance of data.train has any of these slots");
}

TEST_CASE("slots past a limit are refused") {
  check_refused(slots_job(), "1 1 1 0 4000000000 7\n", "up to the limit of 65536");
  check_refused(slots_job(), "click:1" + repeated(" user:1", most_slot_values + 1),
                "slot 'user': has more than the limit of 65536 values");
  check_refused(slots_job("id = 'id'"), "id:" + std::string(longest_id_bytes + 1, 'x'),
                "the id is longer than the limit");

  std::vector<int> slots(most_sample_values / most_slot_values + 1);
  std::iota(slots.begin(), slots.end(), 1);
  std::string text;
  for (const int slot : slots)
    text += "y:1" + repeated(concat(' ', slot, ":1"), most_slot_values) + '\n';
  check_refused(job_of("slots", concat("label = 'y'\nsparse = [", join(slots), ']')), text,
                "text:17: with each slot padded to its longest");
}

}  // namespace
}  // namespace troupe::tests
