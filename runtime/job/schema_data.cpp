// The keys of `[data]`.

#include "runtime/job/schema_parts.hpp"

namespace troupe::job::schema {

std::vector<Key> data_keys(Data& data) {
  const Condition text{"data.kind", {"text"}};
  const Condition csv{"data.kind", {"csv"}};
  const Condition records{"data.kind", {"csv", "slots"}};
  const Condition images{"data.kind", {"images"}};
  constexpr Range pixels{1, 16'384};
  return {
      required({"data.kind", identity, &data.kind}),
      {"data.train", placement, &data.train},
      {"data.test", placement, &data.test},
      {"data.shuffle", identity, &data.shuffle},
      {.name = "data.drop_last",
       .key_class = identity,
       .slot = &data.drop_last,
       .once_read =
           [&data] {
             if (data.drop_last == false) data.drop_last.reset();
           }},

      {"data.format", identity, choice(data.format, {"auto", "utf8", "uint16"}), any, text},
      {"data.tokenizer", identity, choice(data.tokenizer, {"auto", "characters", "bytes", "bpe"}),
       any, text},
      {"data.tokenizer_path", placement, &data.tokenizer_path, any, text},
      {"data.validation",
       identity,
       &data.validation,
       fraction,
       {"data.kind", {"text", "csv", "slots"}}},
      {"data.stride", identity, &data.stride, size, text},

      {"data.columns", identity, Words{&data.columns}, any, records},
      {"data.label", identity, Word{&data.label}, any, records},
      {"data.dense", identity, Words{&data.dense}, any, records},
      {"data.sparse", identity, Words{&data.sparse}, any, records},
      {"data.weight", identity, Word{&data.weight}, any, records},
      {"data.id", identity, Word{&data.id}, any, records},
      {"data.comment", identity, &data.comment, any, records},
      {"data.positive", identity, Words{&data.positive}, any, csv},
      {"data.classes", identity, Words{&data.classes}, any, csv},
      {"data.missing", identity, Words{&data.missing}, any, csv},
      {"data.separator", identity, &data.separator, any, csv},
      {"data.decimal", identity, &data.decimal, any, csv},
      {"data.header", identity, &data.header, any, csv},
      {"data.slot_format",
       identity,
       choice(data.slot_format, {"auto", "multislot", "named"}),
       any,
       {"data.kind", {"slots"}}},

      {"data.size", identity, &data.size, pixels, images},
      {"data.resize", identity, &data.resize, pixels, images},
      {"data.channels", identity, &data.channels, {1, 3}, images},
      {"data.mean", identity, &data.mean, any, images},
      {"data.std", identity, &data.deviation, positive, images},
      {"data.crop", identity, choice(data.crop, {"center", "random"}), any, images},
      {"data.flip", identity, &data.flip, any, images},

      {"data.options", identity, FreeTable{&data.options}},
  };
}

}  // namespace troupe::job::schema
