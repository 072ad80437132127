#include "runtime/data/text/corpus.hpp"

#include <numeric>

#include <doctest/doctest.h>

#include "tests/text/scratch.hpp"

namespace troupe::data {
namespace {

using Row = std::vector<std::int64_t>;

struct TextJob : test::Scratch {
  TextJob() { job.model.context = 4; }

  os::Path write_tokens(const std::string& name, const std::vector<std::uint16_t>& tokens) const {
    return write(name, {reinterpret_cast<const char*>(tokens.data()), 2 * tokens.size()});
  }

  job::Job job;
};

template <class Value>
std::vector<Value> counting(Value first, Value end) {
  std::vector<Value> values(end - first);
  std::iota(values.begin(), values.end(), first);
  return values;
}

/// The targets of all samples in turn, with no padding.
Row targets_of(const Windows& windows) {
  Row all;
  Row input(windows.context);
  Row target(windows.context);
  for (std::int64_t index = 0; index < windows.size(); ++index) {
    windows.read(index, input, target);
    all.insert(all.end(), target.begin(), target.end());
  }
  std::erase(all, Windows::no_target);
  return all;
}

TEST_CASE_FIXTURE(TextJob, "each token after the first is a target once, across files") {
  job.data.validation = 0.25;
  for (std::uint16_t end = 8; end < 30; ++end) {
    job.data.train = {write_tokens("a.bin", {0, 1, 2}), write_tokens("b.bin", {3}),
                      write_tokens("c.bin", counting<std::uint16_t>(4, end))};
    const Corpus corpus = open_corpus(job);
    const std::int64_t split = end * 3 / 4;
    CHECK(corpus.vocabulary == end);
    CHECK(targets_of(corpus.train) == counting<std::int64_t>(1, split));
    CHECK(targets_of(*corpus.test) == counting<std::int64_t>(split + 1, end));
  }
}

TEST_CASE_FIXTURE(TextJob, "a stride moves training samples only") {
  job.data.train = job.data.test = {write_tokens("a.bin", counting<std::uint16_t>(0, 7))};
  job.data.stride = 1;
  CHECK(targets_of(open_corpus(job).train) == Row{1, 2, 3, 4, 2, 3, 4, 5, 3, 4, 5, 6});
  CHECK(targets_of(*open_corpus(job).test) == Row{1, 2, 3, 4, 5, 6});
  job.data.stride = 5;
  CHECK(targets_of(open_corpus(job).train) == Row{1, 2, 3, 4, 6});
  job.data.stride = 6;
  CHECK(open_corpus(job).train.size() == 1);
}

TEST_CASE_FIXTURE(TextJob, "the alphabet covers the test files, and a share of 0 tests nothing") {
  job.data.train = {write("train.txt", "bcbcb")};
  job.data.validation = 0;
  CHECK_FALSE(open_corpus(job).test);
  job.data.test = {write("test.txt", "ad")};
  CHECK(open_corpus(job).vocabulary == 4);
  CHECK(targets_of(open_corpus(job).train) == Row{2, 1, 2, 1});
}

TEST_CASE_FIXTURE(TextJob, "too little text is refused") {
  CHECK_REFUSED(open_corpus(job), "data.train: is missing");
  job.data.train = {write("text", "")};
  CHECK_REFUSED(open_corpus(job), "text: is empty");
  write("text", "abcde");
  CHECK_REFUSED(open_corpus(job), "leaves 4 tokens to train on, but one sample takes 5");
  write("text", "abcdef");
  CHECK_REFUSED(open_corpus(job), "data.validation: gives 1 token");
}

TEST_CASE_FIXTURE(TextJob, "files that are not uint16 tokens are refused") {
  job.data.train = {write("a.bin", "abc")};
  CHECK_REFUSED(open_corpus(job), "an odd number");
  write("a.bin", "\x93NUMPY");
  CHECK_REFUSED(open_corpus(job), "NumPy's header");
  std::vector<std::uint16_t> wide(1000);
  wide[2] = 7;
  write_tokens("a.bin", wide);
  CHECK_REFUSED(open_corpus(job), "wider than uint16");
}

TEST_CASE_FIXTURE(TextJob, "a token beyond the vocabulary is found, however late it comes") {
  job.model.vocabulary = 10;
  job.data.train = {write_tokens("a.bin", {1, 2, 10, 3, 4, 5, 6, 7})};
  CHECK_REFUSED(open_corpus(job), "a.bin: the token at index 2 is 10");

  std::vector<std::uint16_t> tokens(5'000'000, 1);
  tokens.back() = 11;
  write_tokens("a.bin", tokens);
  const Corpus corpus = open_corpus(job);
  CHECK_REFUSED(targets_of(*corpus.test), "a.bin: the token at index 4999999 is 11");
}

TEST_CASE_FIXTURE(TextJob, "the tokenizer must suit the model and the prompt") {
  job.data.train = {write("text", "abcabcabcabcabcabcabcabc")};
  job.sample.prompt = "abz";
  CHECK_REFUSED(open_corpus(job), "sample.prompt: at 1:3: the character 'z'");
  job.model.kind = "gpt2";
  job.model.path = folder;
  write("config.json", R"({"vocab_size": 200, "n_positions": 8})");
  CHECK_REFUSED(open_corpus(job), "model.path: holds no tokenizer");
  job.data.tokenizer = job::Tokenizer::bpe;
  CHECK_REFUSED(open_corpus(job), "bpe needs tokenizer.json");
  job.data.tokenizer = job::Tokenizer::bytes;
  CHECK_REFUSED(open_corpus(job), "has room for 200 tokens, but the tokenizer has 256");
  job.model.vocabulary = 320;
  job.model.context.reset();
  CHECK(open_corpus(job).train.context == 8);
}

}  // namespace
}  // namespace troupe::data
