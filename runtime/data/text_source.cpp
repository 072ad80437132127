#include <utility>

#include "messages/text.hpp"
#include "runtime/data/built_in.hpp"
#include "runtime/data/text/corpus.hpp"

namespace troupe::data {
namespace {

class TextSource : public IndexedSource {
 public:
  TextSource(Windows windows, std::int64_t vocabulary, const job::Path& file)
      : windows_(std::move(windows)) {
    for (const char* name : {"input", "target"}) {
      fields_.push_back({.name = name,
                         .type = at::kLong,
                         .shape = {windows_.context},
                         .origin = printable(file.string()),
                         .vocabulary = vocabulary});
    }
  }

  std::int64_t size() const override { return windows_.size(); }
  const std::vector<Field>& fields() const override { return fields_; }

  void read(std::span<const std::int64_t> indices, const NamedTensors& batch) const override {
    const auto length = static_cast<std::size_t>(windows_.context);
    auto* inputs = batch.at("input").data_ptr<std::int64_t>();
    auto* targets = batch.at("target").data_ptr<std::int64_t>();
    for (std::size_t row = 0; row < indices.size(); ++row) {
      windows_.read(indices[row], {inputs + row * length, length},
                    {targets + row * length, length});
    }
  }

 private:
  Windows windows_;
  std::vector<Field> fields_;
};

}  // namespace

Sources open_text(const job::Job& job) {
  const Corpus corpus = open_corpus(job);
  const job::Data& data = job.data;
  Sources sources{
      std::make_shared<TextSource>(corpus.train, corpus.vocabulary, data.train.front())};
  if (corpus.test) {
    sources.test = std::make_shared<TextSource>(
        *corpus.test, corpus.vocabulary, data.test.empty() ? data.train.back() : data.test.front());
  }
  return sources;
}

}  // namespace troupe::data
