// print-tokens FOLDER FILE: the ids of a text under a folder's tokenizer, one a line.

#include <iostream>

#include "messages/errors.hpp"
#include "runtime/data/text/tokenizer.hpp"
#include "runtime/data/text/utf8.hpp"

int main(int argc, char** argv) try {
  using namespace troupe;
  if (argc != 3) throw InputError("usage: print-tokens FOLDER FILE");
  const auto tokenizer = data::read_tokenizer(argv[1]);
  if (!tokenizer) throw InputError("the folder holds no tokenizer");
  for (const data::Token token : tokenizer->encode(data::read_text(argv[2]))) {
    std::cout << token << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return static_cast<int>(troupe::ExitStatus::bad_input);
}
