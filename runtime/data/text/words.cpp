#include <memory>

#include "runtime/data/text/bpe.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "messages/errors.hpp"

namespace troupe::data {
namespace {

// White space is spelled out, because PCRE2's \s also takes U+180E, and Unicode's does not.
constexpr std::string_view word_pattern = R"('(?:[stmd]|re|ve|ll)| ?\p{L}++| ?\p{N}++)"
                                          R"(| ?[^\t-\r\x{85}\p{Z}\p{L}\p{N}]++)"
                                          R"(|[\t-\r\x{85}\p{Z}]+(?![^\t-\r\x{85}\p{Z}]))"
                                          R"(|[\t-\r\x{85}\p{Z}]++)";

PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

using Pattern = std::unique_ptr<pcre2_code, void (*)(pcre2_code*)>;

Pattern compile() {
  int error = 0;
  PCRE2_SIZE place = 0;
  Pattern pattern(pcre2_compile(units_of(word_pattern), word_pattern.size(),
                                PCRE2_UTF | PCRE2_ANCHORED, &error, &place, nullptr),
                  pcre2_code_free);
  ensure(pattern != nullptr, "PCRE2 supports Unicode");
  pcre2_jit_compile(pattern.get(), PCRE2_JIT_COMPLETE);  // where this fails, it is interpreted
  return pattern;
}

}  // namespace

void for_each_word(std::string_view text, const std::function<void(std::string_view)>& visit) {
  static const Pattern pattern = compile();
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  while (!text.empty()) {
    const int matches = pcre2_match(pattern.get(), units_of(text), text.size(), 0,
                                    PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    ensure(matches == 1, "every character starts a word");
    const std::size_t length = pcre2_get_ovector_pointer(match.get())[1];
    visit(text.substr(0, length));
    text.remove_prefix(length);
  }
}

}  // namespace troupe::data
