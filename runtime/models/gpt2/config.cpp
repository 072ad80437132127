#include "runtime/models/gpt2/config.hpp"

#include <map>

#include "runtime/data/text/corpus.hpp"
#include "runtime/data/text/model_folder.hpp"
#include "runtime/job/suggest.hpp"

namespace troupe::models::gpt2 {
namespace {

using data::Json;

Activation activation_in(const data::JsonFile& file) {
  static const std::map<std::string, Activation> known = {
      {"gelu_new", Activation::tanh_gelu},
      {"gelu_fast", Activation::tanh_gelu},
      {"gelu_pytorch_tanh", Activation::tanh_gelu},
      {"gelu", Activation::gelu},
      {"relu", Activation::relu}};
  const auto name = file.get_or<std::string>("activation_function", "gelu_new");
  if (known.contains(name)) return known.at(name);
  std::vector<std::string> names;
  names.reserve(known.size());
  for (const auto& entry : known) names.push_back(entry.first);
  throw file.error("activation_function", job::not_one_of(name, names));
}

Config config_from_sizes(const job::Job& job, std::int64_t data_vocabulary) {
  const job::Model& model = job.model;
  if (*model.width % *model.heads != 0) {
    throw job.error_at("model.heads", concat("must divide model.width (", *model.width, "), which ",
                                             *model.heads, " does not"));
  }
  if (!model.vocabulary && data_vocabulary == 0) {
    throw job.error_at("model.vocabulary", "is missing, and the data does not tell");
  }
  return {.vocabulary = data_vocabulary,
          .positions = *model.context,
          .layers = *model.layers,
          .heads = *model.heads,
          .width = *model.width,
          .inner_width = 4 * *model.width};
}

Config config_in(const data::ModelFolder& folder) {
  const data::JsonFile& file = folder.config;
  file.expect("tie_word_embeddings", true);
  file.expect("scale_attn_weights", true);
  file.expect("scale_attn_by_inverse_layer_idx", false);
  file.expect("add_cross_attention", false);
  file.expect("pruned_heads", Json::object());
  file.expect("quantization_config", nullptr);

  const char* heads = folder.key_of("n_head", "num_attention_heads");
  const char* width = folder.key_of("n_embd", "hidden_size");
  Config config{.vocabulary = folder.vocabulary,
                .positions = folder.positions,
                .layers = file.size(folder.key_of("n_layer", "num_hidden_layers"), 12, 4096),
                .heads = file.size(heads, 12, 4096),
                .width = file.size(width, 768, 65'536),
                .activation = activation_in(file)};
  config.inner_width = file.size("n_inner", 4 * config.width, 1 << 20);
  config.norm_epsilon = file.get_or("layer_norm_epsilon", config.norm_epsilon);
  config.deviation = file.get_or("initializer_range", config.deviation);
  if (config.norm_epsilon <= 0) throw file.error("layer_norm_epsilon", "must be above 0");
  if (config.deviation < 0) throw file.error("initializer_range", "must be at least 0");
  if (config.width % config.heads != 0) {
    throw file.error(heads, concat("must divide ", width, " (", config.width, ')'));
  }
  return config;
}

Config config_from_folder(const job::Job& job, const data::ModelFolder& folder) {
  const Config config = config_in(folder);
  const auto check = [&](const char* key, std::optional<std::int64_t> given, std::int64_t stored) {
    if (given.value_or(stored) == stored) return;
    throw job.error_at(key, concat("is ", *given, ", but the model in model.path has ", stored));
  };
  check("model.layers", job.model.layers, config.layers);
  check("model.heads", job.model.heads, config.heads);
  check("model.width", job.model.width, config.width);
  // A shorter context trains the first positions and keeps the rest.
  if (job.model.context > config.positions) {
    check("model.context", job.model.context, config.positions);
  }
  return config;
}

Json json_of(const Config& config, const data::Tokenizer* tokenizer) {
  const auto end_of_text = tokenizer ? tokenizer->end_of_text() : std::nullopt;
  const Json boundary = end_of_text ? Json(*end_of_text) : Json();
  return {{"n_positions", config.positions},
          {"n_layer", config.layers},
          {"n_head", config.heads},
          {"n_embd", config.width},
          {"activation_function", "gelu_new"},
          {"layer_norm_epsilon", config.norm_epsilon},
          {"initializer_range", config.deviation},
          {"tie_word_embeddings", true},
          {"bos_token_id", boundary},
          {"eos_token_id", boundary}};
}

}  // namespace

Config read_config(const job::Path& folder) { return config_in(data::ModelFolder(folder)); }

Config config_of(const job::Job& job, std::int64_t data_vocabulary) {
  const auto folder = data::model_folder_of(job);
  Config config =
      folder ? config_from_folder(job, *folder) : config_from_sizes(job, data_vocabulary);
  config.vocabulary = job.model.vocabulary.value_or(config.vocabulary);
  config.dropout = job.model.dropout;
  return config;
}

job::Path pretrained_weights_of(const job::Job& job) {
  namespace fs = std::filesystem;
  const job::Path& folder = job.model.path;
  if (folder.empty() || !job.model.init.empty()) return {};
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  const bool is_pickled = fs::exists(folder / "pytorch_model.bin") ||
                          fs::exists(folder / "pytorch_model.bin.index.json");
  throw job.error_at(
      "model.path",
      concat(printable(folder.string()), " has no model.safetensors",
             is_pickled ? "; load the model in transformers, and save_pretrained(folder) writes one"
                        : ""));
}

std::optional<std::string> variable_of(const std::string& stored_name) {
  // Older files keep each block's causal mask.
  if (stored_name.ends_with(".attn.bias") || stored_name.ends_with(".attn.masked_bias")) {
    return std::nullopt;
  }
  if (stored_name == "lm_head.weight") return "transformer.wte.weight";
  return stored_name.starts_with("transformer.") ? stored_name : "transformer." + stored_name;
}

data::FileSet companions_of(const job::Job& job) {
  const data::Vocabulary vocabulary =
      job.data.kind == "text" ? data::vocabulary_of(job) : data::Vocabulary{};
  const Config config = config_of(job, vocabulary.size);
  const auto folder = data::model_folder_of(job);

  Json json = folder ? folder->config.root() : json_of(config, vocabulary.tokenizer.get());
  json.erase("torch_dtype");  // the older name of "dtype"
  json.update({{"model_type", "gpt2"},
               {"architectures", Json::array({"GPT2LMHeadModel"})},
               {"dtype", "float32"},
               {"vocab_size", config.vocabulary},
               {"attn_pdrop", config.dropout},
               {"embd_pdrop", config.dropout},
               {"resid_pdrop", config.dropout}});

  data::FileSet files = vocabulary.tokenizer ? vocabulary.tokenizer->files() : data::FileSet{};
  files["config.json"] = json.dump(2) + '\n';
  return files;
}

}  // namespace troupe::models::gpt2
