// Reads a byte-level BPE from the files that `transformers` keeps one in.

#include <sstream>
#include <utility>

#include <utf8.h>

#include "runtime/data/text/bpe.hpp"
#include "runtime/data/text/json_file.hpp"
#include "runtime/data/text/utf8.hpp"

namespace troupe::data {
namespace {

namespace fs = std::filesystem;

constexpr const char* whole_file = "tokenizer.json";
constexpr const char* vocabulary_file = "vocab.json";
constexpr const char* merges_file = "merges.txt";
constexpr const char* added_file = "added_tokens.json";
constexpr const char* options_file = "tokenizer_config.json";
constexpr const char* roles_file = "special_tokens_map.json";
constexpr const char* chat_file = "chat_template.jinja";  // only carried along

constexpr std::int64_t token_limit = 10'000'000;

/// The files spell each byte as a visible character: itself in Latin-1, or else the next unused
/// one from U+0100 on.
std::map<std::string, char, std::less<>> bytes_by_spelling() {
  std::map<std::string, char, std::less<>> bytes;
  int stand_in = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const int code = is_visible ? byte : stand_in++;
    std::string spelling;
    utf8::append(code, spelling);
    bytes[spelling] = static_cast<char>(byte);
  }
  return bytes;
}

/// Gathers rules from a folder's files. The vocabulary must come first.
class RuleReader {
 public:
  void read_whole(const JsonFile& file) {
    file.expect("model/type", "BPE");
    if (file["pre_tokenizer/type"] != "ByteLevel") {
      throw file.error("pre_tokenizer", "only GPT-2's, of the type ByteLevel, is supported");
    }
    file.expect("pre_tokenizer/add_prefix_space", false);
    file.expect("pre_tokenizer/use_regex", true);
    file.expect("normalizer", nullptr);
    file.expect("model/dropout", nullptr);
    file.expect("model/ignore_merges", false);
    file.expect("model/continuing_subword_prefix", "");
    file.expect("model/end_of_word_suffix", "");
    read_vocabulary(file, file["model/vocab"]);

    for (const Json& merge : file["model/merges"]) {
      const std::string line = merge.is_array()
                                   ? join(file.as<std::vector<std::string>>(merge, "merges"), " ")
                                   : file.as<std::string>(merge, "merges");
      if (!add_merge(line)) throw file.error("merges", not_a_merge(line));
    }
    for (const Json& entry : file["added_tokens"]) {
      add_token(file, entry, entry.contains("id") ? entry["id"] : Json());
    }
    read_post_processor(file, file["post_processor"]);
    for (const Json& one : file["post_processor/processors"]) read_post_processor(file, one);
  }

  void read_vocabulary(const JsonFile& file, const Json& vocabulary) {
    if (!vocabulary.is_object()) throw file.error("", "holds no vocabulary");
    for (const auto& entry : vocabulary.items()) {
      tokens_[entry.key()] = define(file, entry.value(), bytes_of(entry.key()));
    }
    for (const auto& [spelling, byte] : bytes_) {
      if (!tokens_.contains(spelling)) {
        throw file.error("", concat("has no token for the byte ", byte & 0xff,
                                    ", so it is not the vocabulary of a byte-level BPE"));
      }
      rules_.token_of_byte[static_cast<std::uint8_t>(byte)] = tokens_.at(spelling);
    }
  }

  void read_merges(const fs::path& file) {
    std::istringstream lines(read_text(file));
    std::string line;
    for (int number = 1; std::getline(lines, line); ++number) {
      if (line.empty() || line.starts_with("#version") || add_merge(line)) continue;
      throw InputError(concat(printable(file.string()), ':', number, ": ", not_a_merge(line)));
    }
  }

  void read_added(const JsonFile& file) {
    for (const auto& entry : file.root().items()) add_token(file, entry.key(), entry.value());
  }

  void read_options(const JsonFile& file) {
    for (const char* key : {"add_prefix_space", "add_bos_token", "add_eos_token"}) {
      file.expect(key, false);
    }
    for (const auto& entry : file["added_tokens_decoder"].items()) {
      add_token(file, entry.value(), Json::parse(entry.key(), nullptr, false));
    }
    // A token that is given a role is kept whole, even if no list of added tokens has it.
    const auto keep_whole = [&](const Json& entry) {
      const std::string text = entry.is_null() ? "" : text_of(file, entry);
      if (tokens_.contains(text)) return add_token(file, entry, tokens_.at(text));
      if (!text.empty()) rules_.added.try_emplace(text);
    };
    for (const std::string role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"})
      keep_whole(file[role + "_token"]);
    for (const char* list : {"additional_special_tokens", "extra_special_tokens"}) {
      for (const Json& entry : file[list]) keep_whole(entry);
    }
    if (!file["eos_token"].is_null()) end_of_text_ = text_of(file, file["eos_token"]);
  }

  BpeRules finish() && {
    if (const auto found = tokens_.find(end_of_text_); found != tokens_.end()) {
      rules_.added[found->first].token = found->second;
      rules_.end_of_text = found->second;
    }
    return std::move(rules_);
  }

 private:
  void read_post_processor(const JsonFile& file, const Json& processor) {
    const std::string key = "post_processor";
    try {
      const std::string type = processor.is_null() ? "ByteLevel" : processor.at("type");
      if (type == "ByteLevel" || type == "Sequence") return;
      const auto token_of = [&](const Json& id) -> Token {
        if (id.is_number_integer() && id >= 0 && id < rules_.bytes_of_token.size()) return id;
        throw file.error(key, quote(id.dump()) + " is not an id of the vocabulary");
      };
      if (type == "RobertaProcessing" || type == "BertProcessing") {
        rules_.before.push_back(token_of(processor.at("cls").at(1)));
        rules_.after.push_back(token_of(processor.at("sep").at(1)));
        return;
      }
      if (type != "TemplateProcessing") throw file.error(key, quote(type) + " is not supported");
      std::vector<Token>* side = &rules_.before;
      for (const Json& piece : processor.at("single")) {
        if (piece.contains("Sequence")) {
          side = &rules_.after;
          continue;
        }
        const std::string name = piece.at("SpecialToken").at("id");
        for (const Json& id : processor.at("special_tokens").at(name).at("ids")) {
          side->push_back(token_of(id));
        }
      }
    } catch (const Json::exception&) {
      throw file.error(key, "is damaged");
    }
  }

  std::string bytes_of(std::string_view spelled) const {
    std::string bytes;
    for (std::string_view rest = spelled; !rest.empty();) {
      const auto found = bytes_.find(first_character(rest));
      if (found == bytes_.end()) return std::string(spelled);  // a special token is plain text
      bytes += found->second;
      rest.remove_prefix(found->first.size());
    }
    return bytes;
  }

  Token define(const JsonFile& file, const Json& id, const std::string& bytes) {
    if (!id.is_number_integer() || id < 0 || id >= token_limit) {
      throw file.error(quote(bytes), concat("needs an id from 0 to ", token_limit - 1));
    }
    const Token token = id;
    if (token >= std::ssize(rules_.bytes_of_token)) rules_.bytes_of_token.resize(token + 1);
    rules_.bytes_of_token[token] = bytes;
    return token;
  }

  /// An added token is its text, or an object that has it as "content".
  static std::string text_of(const JsonFile& file, const Json& entry) {
    return file.as<std::string>(entry.contains("content") ? entry["content"] : entry, "a token");
  }

  void add_token(const JsonFile& file, const Json& entry, const Json& id) {
    const std::string text = text_of(file, entry);
    if (text.empty()) return;
    for (const std::string option : {"lstrip", "rstrip", "single_word"}) {
      if (entry.contains(option) && entry[option] == true) {
        throw file.error(quote(text), "the option " + option + " is not supported");
      }
    }
    BpeRules::Added& added = rules_.added[text];
    added.token = tokens_[text] = define(file, id, text);
    if (entry.contains("normalized")) added.is_late = entry["normalized"] == true;
  }

  /// False unless `line` is two tokens, a space apart, that together spell a third.
  bool add_merge(const std::string& line) {
    const std::size_t space = line.find(' ');
    if (space == std::string::npos) return false;
    const std::string left = line.substr(0, space);
    const std::string right = line.substr(space + 1);
    if (!tokens_.contains(left) || !tokens_.contains(right) || !tokens_.contains(left + right)) {
      return false;
    }
    rules_.merges[BpeRules::pair(tokens_[left], tokens_[right])] = {next_rank_++,
                                                                    tokens_[left + right]};
    return true;
  }

  static std::string not_a_merge(const std::string& line) {
    return quote(line) + " is not two tokens of the vocabulary that together make a third";
  }

  const std::map<std::string, char, std::less<>> bytes_ = bytes_by_spelling();
  std::unordered_map<std::string, Token> tokens_;  ///< by their spelling in the files
  std::string end_of_text_ = "<|endoftext|>";
  std::int32_t next_rank_ = 0;
  BpeRules rules_;
};

}  // namespace

std::unique_ptr<Tokenizer> read_bpe(const fs::path& folder) {
  FileSet files;
  for (const char* name : {whole_file, vocabulary_file, merges_file, added_file, options_file,
                           roles_file, chat_file}) {
    if (fs::exists(folder / name)) files[name] = read_text(folder / name);
  }

  RuleReader reader;
  if (files.contains(whole_file)) {
    reader.read_whole(JsonFile(folder / whole_file));
  } else if (files.contains(vocabulary_file) || files.contains(merges_file)) {
    const JsonFile vocabulary(folder / vocabulary_file);
    reader.read_vocabulary(vocabulary, vocabulary.root());
    reader.read_merges(folder / merges_file);
  } else {
    return nullptr;
  }
  if (files.contains(added_file)) reader.read_added(JsonFile(folder / added_file));
  for (const char* name : {options_file, roles_file}) {
    if (files.contains(name)) reader.read_options(JsonFile(folder / name));
  }
  return bpe_tokenizer(std::move(reader).finish(), std::move(files));
}

}  // namespace troupe::data
