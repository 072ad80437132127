// Fills a table on a server, and then times pulls and pushes of rows that are drawn evenly from all
// of it. For each line that it reads, it prints the rows a second of both.

#include <iostream>

#include "runtime/tables/client.hpp"

namespace troupe::tables {
namespace {

constexpr std::size_t rows_in_a_request = 4096;

const SparseSpec spec{
    .name = "rows", .width = 8, .initial_range = 0.01F, .rule = {Method::adagrad, {.eps = 1e-10}}};

Key key_of(std::uint64_t row) { return scramble(row + 1); }

void push(Client& client, Keys keys) {
  Floats values(keys.size() * spec.push_width(), 0.5F);
  client.send(0, Push{{{}, {{0, std::move(keys), std::move(values)}}}, {{}, {{1, 0.05F}}}});
}

void fill(Client& client, std::uint64_t rows) {
  client.ask(0, Create{{{}, {spec}}});
  for (std::uint64_t row = 0; row < rows;) {
    Keys keys;
    while (row < rows && keys.size() < rows_in_a_request) keys.push_back(key_of(row++));
    push(client, std::move(keys));
  }
  ensure(std::cmp_equal(client.ask(0, Inspect{}).rows[0], rows), "the server has every row");
}

template <class Request>
double rows_a_second(Client& client, std::uint64_t rows, net::Seconds duration, Request request) {
  using Clock = std::chrono::steady_clock;
  static std::uint64_t draws = 0;
  const std::uint64_t first_draw = draws;
  const auto start = Clock::now();
  while (Clock::now() - start < duration) {
    Keys keys(rows_in_a_request);
    for (Key& key : keys) key = key_of((scramble(++draws) >> 32) * rows >> 32);
    request(client, std::move(keys));
  }
  client.flush();
  return static_cast<double>(draws - first_draw) / net::Seconds(Clock::now() - start).count();
}

void run(const std::string& server, const std::string& key_file, std::uint64_t rows,
         net::Seconds duration) {
  net::Gateway gateway(net::Key::read(key_file));
  Client client(ServerAccess{&gateway,
                             {server},
                             {.group = "bench", .owner = "table-load", .leads = true},
                             std::chrono::minutes(1)});
  fill(client, rows);
  const auto pull = [](Client& from, Keys keys) { from.ask(0, Pull{{}, {{0, std::move(keys)}}}); };
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << rows_a_second(client, rows, duration, pull) << ' '
              << rows_a_second(client, rows, duration, push) << std::endl;
  }
}

}  // namespace
}  // namespace troupe::tables

int main(int argc, char** argv) try {
  if (argc != 5) throw std::invalid_argument("usage: table-load HOST:PORT KEY_FILE ROWS SECONDS");
  troupe::tables::run(argv[1], argv[2], std::stoull(argv[3]),
                      troupe::net::Seconds(std::stod(argv[4])));
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
