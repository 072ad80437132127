#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace troupe::job {

enum class TextFormat { automatic, utf8, uint16 };
enum class SlotFormat { automatic, multislot, named };
enum class Crop { center, random };
enum class Tokenizer { automatic, characters, bytes, bpe };

struct Data {
  std::string kind;
  std::vector<std::filesystem::path> train;
  std::vector<std::filesystem::path> test;
  bool shuffle = true;
  std::optional<bool> drop_last;  ///< true, or not set
  std::string options;            ///< TOML, for the user's own code

  // text
  TextFormat format = TextFormat::automatic;
  Tokenizer tokenizer = Tokenizer::automatic;
  std::filesystem::path tokenizer_path;  ///< default: `model.path`
  std::optional<double> validation;  ///< the share at the end of `train` that stands in for `test`
  std::optional<std::int64_t> stride;  ///< between training samples; default: `model.context`

  // csv and slots. A column is a name, or its number from 1 as text.
  std::vector<std::string>
      columns;  ///< of a CSV file with no header; the order of MultiSlot's slots
  std::string label;
  std::vector<std::string> dense;
  std::vector<std::string> sparse;
  std::string weight;
  std::string id;  ///< for MultiSlot, any name says that lines open with one
  std::vector<std::string> positive;
  std::vector<std::string> classes;  ///< labels that are words, by their numbers
  std::vector<std::string> missing;
  std::string comment;
  std::string separator;  ///< default: as the file shows
  std::string decimal;    ///< default: as the file shows
  std::optional<bool> header;
  SlotFormat slot_format = SlotFormat::automatic;

  // images
  std::vector<std::int64_t> size = {224};  ///< of a sample: one side, or height and width
  std::optional<std::int64_t> resize;      ///< of the shorter side, before the crop
  std::int64_t channels = 3;
  std::vector<double> mean;
  std::vector<double> deviation;
  Crop crop = Crop::center;
  bool flip = false;
};

}  // namespace troupe::job
