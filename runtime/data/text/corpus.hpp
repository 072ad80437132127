#pragma once

// A job's text as tokens, and those as samples. Everything here throws `InputError`.

#include "runtime/data/text/token_sequence.hpp"
#include "runtime/job/job.hpp"

namespace troupe::data {

/// What a job's token ids mean.
struct Vocabulary {
  std::int64_t size = 0;                 ///< the model's, which may be above the tokenizer's
  std::unique_ptr<Tokenizer> tokenizer;  ///< null for token files that come with none
};

Vocabulary vocabulary_of(const job::Job& job);

/// A stretch of tokens cut into samples, each with the next token as every token's target.
struct Windows {
  static constexpr std::int64_t no_target = -100;

  std::shared_ptr<const TokenSequence> tokens;
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t context = 0;
  std::int64_t stride = 0;

  std::int64_t size() const;
  /// Both have room for `context` tokens. The last sample is padded, so no token is left out.
  void read(std::int64_t index, std::span<std::int64_t> input,
            std::span<std::int64_t> target) const;
};

struct Corpus {
  std::int64_t vocabulary = 0;
  Windows train;
  std::optional<Windows> test;
};

Corpus open_corpus(const job::Job& job);

}  // namespace troupe::data
