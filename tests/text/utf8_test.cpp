#include "runtime/data/text/utf8.hpp"

#include <doctest/doctest.h>

#include "tests/text/scratch.hpp"

namespace troupe::data {
namespace {

using namespace std::string_view_literals;

TEST_CASE_FIXTURE(test::Scratch, "marks, line endings and wide encodings give the same text") {
  for (const std::string_view saved :
       {"é\n\n😀"sv, "\ufeffé\r\n\r\n😀"sv, "é\r\r😀"sv, "\xff\xfe\xe9\0\r\0\n\0\n\0\x3d\xd8\0\xde"sv,
        "\xfe\xff\0\xe9\0\n\0\n\xd8\x3d\xde\0"sv,
        "\xff\xfe\0\0\xe9\0\0\0\n\0\0\0\n\0\0\0\0\xf6\x01\0"sv}) {
    CHECK(read_text(write("text", saved)) == "é\n\n😀");
  }
}

TEST_CASE_FIXTURE(test::Scratch, "what is not text is refused with its place") {
  CHECK_REFUSED(read_text(write("text", "a\r\néé\xe9 ")), "text:2:3: the byte 0xe9 is not valid");
  CHECK_REFUSED(read_text(write("text", "a\0b\0"sv)), "text:1:2: holds a zero byte");
  CHECK_REFUSED(read_text(write("text", "\xff\xfe\n\0\x3d\xd8"sv)), ":2:1: is not valid UTF-16LE");
  CHECK_REFUSED(read_text(write("text", "\x1f\x8b\x08")), "gunzip");
  CHECK_REFUSED(read_text(folder / "absent"), "absent: cannot be read");
}

TEST_CASE("overlong, surrogate, too large and cut characters are not UTF-8") {
  for (const std::string_view bytes :
       {"\xc0\xaf", "\xe0\x80\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82", "\x80"}) {
    CHECK(first_character(bytes).empty());
  }
  CHECK(first_character("\xf4\x8f\xbf\xbf!").size() == 4);
  CHECK(repaired("é\xe2!") == "é\ufffd!");
}

}  // namespace
}  // namespace troupe::data
