#include "tests/data/samples.hpp"

namespace troupe::tests {
namespace {

const char* const uses = "label = 'clicked'\ndense = ['price', 'age']\nsparse = 'city'\n";
const char* const header = "city,price,clicked,age\n";
const char* const rows = "Köln,1234.5,1,30\nNew York,-0.25,0,\n,2,1,50\n";

job::Job csv_job(const std::string& more = "") { return job_of("csv", uses + more); }
std::string clean() { return concat(header, rows); }

TEST_CASE("a clean CSV file gives its values, the mean for a missing one, and padding") {
  const Batch batch = samples_of(csv_job(), clean());
  CHECK(batch.input == Floats{1234.5, 30, -0.25, 40, 2, 50});
  CHECK(batch.target == Floats{1, 0, 1});
  // FNV-1a of "1:Köln" and of "1:New York". Saved tables depend on these.
  CHECK(batch.keys == Keys{-6435177304764972796, 1658917958151716415, 0});
}

TEST_CASE("CSV as people save it gives the samples of the clean file") {
  const std::string semicolons = replaced(clean(), ",", ";");
  const std::vector<std::string> files = {
      "\ufeff" + clean(),
      replaced(clean(), "\n", "\r\n"),
      replaced(clean(), "\n", "\r"),
      clean().substr(0, clean().size() - 1),
      replaced(clean(), ",", "\t"),
      replaced(clean(), ",", "|"),
      replaced(clean(), ",", ", "),
      replaced(clean(), ",", " , "),
      replaced(clean(), "\n", ",,\n"),
      semicolons,
      "sep=;\n" + semicolons,
      replaced(semicolons, ".", ","),
      replaced(replaced(semicolons, ".", ","), "1234", "1.234"),
      replaced(clean(), "1234.5", "\"1,234.5\""),
      replaced(replaced(clean(), "1234.5", "\"1234,5\""), "-0.25", "\"-0,25\""),
      replaced(clean(), "1234.5", "+1.2345E3"),
      '"' + replaced(replaced(clean(), ",", "\", \""), "\n", "\"\n\"") + '"',
      "\n" + replaced(clean(), "\n", "\n\n,,,\n  \n"),
      "Clicks of March\n" + clean(),
      "Clicks, March 2024,,\nExported by Ann,,,\n,,,\n" + clean(),
      replaced(clean(), ",0,\n", ",0,NA\n"),
      replaced(clean(), ",0,\n", ",0,#N/A\n"),
      concat("City,PRICE,Clicked,Age\n", rows),
      replaced(clean(), "New York", concat("\ufeff", header, "New York")),
      concat(",age,note,clicked,price,city\n0,30,\"a \"\"b\"\",\nc\",1,1234.5,Köln\n",
             "1,,,0.0,-0.25,New York\n2,50,5\" nail,1,2,\n")};
  const Batch wanted = samples_of(csv_job(), clean());
  for (const std::string& file : files) {
    INFO(file);
    CHECK(samples_of(csv_job(), file) == wanted);
  }
}

TEST_CASE("CSV may be UTF-16, as Excel's Unicode text is") {
  std::string wide = "\xff\xfe";
  for (const char letter : replaced(replaced(clean(), ",", "\t"), "ö", "\xf6")) {
    wide += {letter, '\0'};
  }
  CHECK(samples_of(csv_job(), wide) == samples_of(csv_job(), clean()));
}

TEST_CASE("columns are named by the job or numbered, with a header or without") {
  const Batch wanted = samples_of(csv_job(), clean());
  const job::Job listed = csv_job("columns = ['city', 'price', 'clicked', 'age']");
  const job::Job numbered = job_of("csv", "label = 3\ndense = [2, 4]\nsparse = [1]");
  for (const job::Job& job : {listed, numbered}) {
    CHECK(samples_of(job, rows) == wanted);
    CHECK(samples_of(job, clean()) == wanted);
    CHECK(samples_of(job, concat("Clicks of March\n", rows)) == wanted);
  }
}

TEST_CASE("labels may be words, as in UCI Adult") {
  const auto adult = [](const std::string& positive) {
    return job_of("csv",
                  "columns = ['age', 'work', 'income']\nlabel = 'income'\ndense = 'age'\n"
                  "sparse = 'work'\nmissing = '?'\ncomment = '|'\npositive = " +
                      positive);
  };
  const std::string text = "|1x3 Cross validator\n25, Private, <=50K.\n?, ?, >50K.\n\n";
  const Batch batch = samples_of(adult("['>50K', '>50K.']"), text);
  CHECK(batch.target == Floats{0, 1});
  CHECK(batch.input == Floats{25, 25});
  CHECK(batch.keys[1] == 0);
  check_refused(adult("'>50K'"), text,
                "matches no label of data.train, which has '<=50K.', '>50K.'");
}

TEST_CASE("a key depends on its column, but not on how a spreadsheet wrote a number") {
  const job::Job job = job_of("csv", "label = 'y'\nsparse = ['a', 'b']");
  const Keys keys = samples_of(job, "y;a;b\n1;3;3\n0;3.0;1.5\n0;03;1,5\n").keys;
  CHECK(keys[0] != keys[1]);
  CHECK(keys[0] == keys[2]);
  CHECK(keys[0] != keys[4]);
  CHECK(keys[3] == keys[5]);
}

TEST_CASE("CSV has weights and ids") {
  const job::Job job = job_of("csv", "label = 'y'\ndense = 'x'\nweight = 'w'\nid = 'who'");
  const Batch batch = samples_of(job, "who,x,y,w\nann,1,1,2.5\nb,2,0,\n");
  CHECK(batch.weight == Floats{2.5, 1});
  CHECK(batch.id == std::string("annb\0\0", 6));
  check_refused(job, "who,x,y,w\nann,1,1,-1\n", "text:2: column 4 ('w'): '-1' is negative");
}

TEST_CASE("broken CSV is refused with its line and column") {
  const auto refuses = [](const std::string& row, std::string_view words) {
    check_refused(csv_job(), clean() + row, words);
  };
  refuses("Rome,cheap,1,3\n", "text:5: column 2 ('price'): 'cheap' is not a number");
  refuses("Rome,1e99,1,3\n", "text:5: column 2 ('price'): '1e99' is not a number, or not a finite");
  refuses("Rome,1,,3\n", "text:5: column 3 ('clicked'): the label is missing");
  refuses("Rome,1,2,3\n", "text:5: column 3 ('clicked'): '2' is not from 0 to 1");
  refuses("Rome,1,yes,3\n", "list the labels that count as 1 in data.positive");
  refuses("Rome,1,1\n", "text:5: column 4 ('age'): the row has 3 columns, but the header has 4");
  refuses("Rome,1,5,1,3\n", "text:5: column 5: the row has 5 columns");
  refuses("Rome,\"1,1,3\nOslo,1,1,3\n", "text:5: column 2: the quote that opens here is never");
  refuses("\"Ro\"me,1,1,3\n", "text:5: column 1: 'me' follows the closing quote");
  refuses("Rome,\"1,5\",1,3\n", "text:5: column 2 ('price'): '1,5' does not have the decimal mark");
  refuses("K\xf6ln,1,1,3\n", "is not valid UTF-8");
  check_refused(csv_job(), concat("city,prize,clicked,age\n", rows), "did you mean 'prize'?");
  check_refused(csv_job(), "city,price,clicked,age,age\n", "text:1: column 5: has the name 'age'");
  check_refused(csv_job(), rows, "list its columns in data.columns");
  check_refused(csv_job(), std::string("PK\3\4\0\0", 6), "is a zip archive or a workbook");
  check_refused(csv_job(), std::string("a\0b", 3), "neither text nor gzip");
}

TEST_CASE("CSV that can be read in two ways is refused until the job says which") {
  const std::string text = "city;price;clicked;age\nRome;1.234;1;3\n";
  check_refused(csv_job(), text, "text:2: column 2 ('price'): '1.234' may be 1.234 or 1234");
  CHECK(samples_of(csv_job("decimal = ','"), text).input[0] == 1234);
  CHECK(samples_of(csv_job("decimal = '.'"), text).input[0] == 1.234F);

  const std::string words = "kind,city\nbuy,Rome\nskip,Oslo\n";
  const std::string keys = "label = 1\nsparse = 2\npositive = 'buy'\n";
  check_refused(job_of("csv", keys), words, "text:1: column 1: 'kind' may be a name or a value");
  CHECK(samples_of(job_of("csv", keys + "header = true"), words).target == Floats{1, 0});
  CHECK(samples_of(job_of("csv", keys + "header = false"), words).target == Floats{0, 1, 0});
}

TEST_CASE("the keys of a job must make sense together") {
  check_refused(job_of("csv", "dense = 'x'"), "", "data.label: is missing");
  check_refused(job_of("csv", "label = 'y'"), "", "give data.dense, data.sparse or both");
  check_refused(job_of("csv", "label = 'y'\ndense = 'y'"), "", "cannot be a feature");
  check_refused(job_of("csv", "label = 'y'\ndense = ['x', 'x']"), "", "lists 'x' twice");
  check_refused(csv_job("separator = '\\t'"), "", "must be one character");
}

TEST_CASE("CSV past a limit is refused") {
  check_refused(csv_job(), clean() + std::string(longest_line_bytes + 1, 'x'),
                "text:5: the line is longer than the limit");
  check_refused(csv_job(), clean() + std::string(most_columns, ','),
                "text:5: has more than the limit of 65536 columns");
  check_refused(csv_job(), clean() + '"' + repeated(std::string(1 << 20, 'x') + '\n', 17),
                "text:5: column 1: the quote that opens here is not closed within the limit");
}

}  // namespace
}  // namespace troupe::tests
