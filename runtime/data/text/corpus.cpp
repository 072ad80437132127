#include "runtime/data/text/corpus.hpp"

#include <algorithm>

#include "runtime/data/text/model_folder.hpp"
#include "runtime/data/text/utf8.hpp"
#include "runtime/plan/shares.hpp"

namespace troupe::data {
namespace {

constexpr double default_validation = 0.1;

bool holds_tokens(const job::Data& data, const job::Path& file) {
  if (data.format == job::TextFormat::automatic) return file.extension() == ".bin";
  return data.format == job::TextFormat::uint16;
}

std::vector<job::Path> files_of(const job::Data& data) {
  std::vector<job::Path> files = data.train;
  files.insert(files.end(), data.test.begin(), data.test.end());
  return files;
}

/// The tokenizer in the job's folder, if it is of the kind that the job asks for.
std::unique_ptr<Tokenizer> stored_tokenizer(const job::Job& job) {
  const job::Data& data = job.data;
  const job::Path& folder = data.tokenizer_path.empty() ? job.model.path : data.tokenizer_path;
  if (folder.empty()) return nullptr;
  std::unique_ptr<Tokenizer> tokenizer = read_tokenizer(folder);
  if (!tokenizer && !data.tokenizer_path.empty()) {
    throw job.error_at("data.tokenizer_path",
                       printable(folder.string()) +
                           " is not a folder with tokenizer.json, with vocab.json and merges.txt, "
                           "or with alphabet.json");
  }
  if (tokenizer && data.tokenizer != job::Tokenizer::automatic &&
      data.tokenizer != tokenizer->kind()) {
    return nullptr;
  }
  return tokenizer;
}

std::unique_ptr<Tokenizer> characters_of(const job::Job& job) {
  std::vector<std::string> texts;
  for (const job::Path& file : files_of(job.data)) {
    if (holds_tokens(job.data, file)) {
      throw job.error_at("data.tokenizer_path", concat("is missing, and the characters behind ",
                                                       printable(file.string()), " are unknown"));
    }
    texts.push_back(read_text(file));
  }
  return character_tokenizer(texts);
}

std::unique_ptr<Tokenizer> tokenizer_of(const job::Job& job,
                                        const std::optional<ModelFolder>& model) {
  if (auto stored = stored_tokenizer(job)) return stored;
  switch (job.data.tokenizer) {
    case job::Tokenizer::characters:
      return characters_of(job);
    case job::Tokenizer::bytes:
      return byte_tokenizer();
    case job::Tokenizer::bpe:
      throw job.error_at("data.tokenizer",
                         "bpe needs tokenizer.json, or vocab.json and merges.txt, in the folder "
                         "that data.tokenizer_path or model.path names");
    case job::Tokenizer::automatic:
      break;
  }
  const auto is_token_file = [&](const job::Path& file) { return holds_tokens(job.data, file); };
  if (std::ranges::all_of(files_of(job.data), is_token_file)) return nullptr;
  auto characters = characters_of(job);
  if (model && model->vocabulary != characters->size()) {
    throw job.error_at(
        "model.path",
        concat("holds no tokenizer, and the ", counted(model->vocabulary, "token"),
               " of its model are not the text's ", counted(characters->size(), "character"),
               "; give data.tokenizer_path or data.tokenizer"));
  }
  return characters;
}

std::int64_t context_of(const job::Job& job) {
  if (job.model.context) return *job.model.context;
  if (const auto model = model_folder_of(job)) return model->positions;
  throw job.error_at("model.context", "is missing; it is the number of tokens in a sample of text");
}

/// Now, and not when hours of training are over.
void check_prompt(const job::Job& job, const Tokenizer* tokenizer) {
  if (job.sample.prompt.empty() || job.sample.length == 0) return;
  if (!tokenizer) {
    throw job.error_at("sample.prompt", "needs a tokenizer; give data.tokenizer_path");
  }
  try {
    tokenizer->encode(job.sample.prompt);
  } catch (const InputError& error) {
    throw job.error_at("sample.prompt", concat("at ", error.what()));
  }
}

/// All the tokens of some files, in samples that do not overlap.
Windows windows_over(const std::vector<job::Path>& files, const job::Data& data,
                     const Vocabulary& vocabulary, std::int64_t context) {
  const auto tokens = std::make_shared<TokenSequence>(vocabulary.size);
  for (const job::Path& file : files) {
    if (holds_tokens(data, file)) {
      tokens->append_token_file(file);
    } else {
      tokens->append_text(file, *vocabulary.tokenizer);
    }
  }
  return {tokens, 0, tokens->size(), context, context};
}

void check_lengths(const job::Job& job, const Corpus& corpus) {
  const Windows& train = corpus.train;
  if (train.end <= train.context) {
    throw job.error_at("data.train", concat("leaves ", counted(train.end, "token"),
                                            " to train on, but one sample takes ",
                                            train.context + 1, "; lower model.context"));
  }
  if (const auto& test = corpus.test; test && test->end - test->begin < 2) {
    throw job.error_at(job.data.test.empty() ? "data.validation" : "data.test",
                       concat("gives ", counted(test->end - test->begin, "token"),
                              " to test on, but it takes two to predict one"));
  }
}

}  // namespace

Vocabulary vocabulary_of(const job::Job& job) {
  if (job.data.train.empty()) throw job.error_at("data.train", "is missing");
  const std::optional<ModelFolder> model = model_folder_of(job);
  Vocabulary vocabulary{.tokenizer = tokenizer_of(job, model)};
  const std::int64_t known = vocabulary.tokenizer ? vocabulary.tokenizer->size() : 0;
  vocabulary.size = job.model.vocabulary.value_or(model ? model->vocabulary : known);
  if (vocabulary.size < known) {
    throw job.error_at(job.model.vocabulary ? "model.vocabulary" : "model.path",
                       concat("has room for ", counted(vocabulary.size, "token"),
                              ", but the tokenizer has ", known));
  }
  if (vocabulary.size == 0 && !vocabulary.tokenizer) {
    for (const job::Path& file : files_of(job.data)) {
      vocabulary.size = std::max<std::int64_t>(vocabulary.size, largest_token_in(file) + 1);
    }
  }
  return vocabulary;
}

std::int64_t Windows::size() const {
  const std::int64_t targets = end - begin - 1;
  const std::int64_t starts_within = plan::divide_up(targets, stride);
  const std::int64_t to_cover = 1 + plan::divide_up(std::max(targets - context, {}), stride);
  return std::min(starts_within, to_cover);
}

void Windows::read(std::int64_t index, std::span<std::int64_t> input,
                   std::span<std::int64_t> target) const {
  const std::int64_t start = begin + index * stride;
  const std::int64_t count = std::min(context, end - 1 - start);
  tokens->read(start, input.first(count));
  tokens->read(start + 1, target.first(count));
  std::ranges::fill(input.subspan(count), 0);
  std::ranges::fill(target.subspan(count), no_target);
}

Corpus open_corpus(const job::Job& job) {
  const job::Data& data = job.data;
  const Vocabulary vocabulary = vocabulary_of(job);
  const std::int64_t context = context_of(job);
  Corpus corpus{vocabulary.size, windows_over(data.train, data, vocabulary, context)};
  if (!data.test.empty()) {
    corpus.test = windows_over(data.test, data, vocabulary, context);
  } else if (const double share = data.validation.value_or(default_validation); share > 0) {
    corpus.test = corpus.train;
    corpus.test->begin = corpus.train.end =
        static_cast<std::int64_t>(static_cast<double>(corpus.train.end) * (1 - share));
  }
  corpus.train.stride = data.stride.value_or(context);
  check_lengths(job, corpus);
  check_prompt(job, vocabulary.tokenizer.get());
  return corpus;
}

}  // namespace troupe::data
