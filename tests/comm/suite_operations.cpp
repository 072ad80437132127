#include <algorithm>
#include <cmath>
#include <functional>
#include <stdexcept>
#include <thread>

#include "messages/text.hpp"
#include "runtime/comm/call.hpp"
#include "tests/comm/suite_array.hpp"

namespace troupe::comm::suite {
namespace {

/// The values of a case repeat after this many elements, which no transport's chunk is a multiple
/// of.
constexpr std::size_t period = 1009;

std::uint32_t scramble(int rank, std::size_t index) {
  const auto mixed = static_cast<std::uint32_t>(index * 31 + rank * 7919 + 1) * 2654435761U;
  return ((mixed ^ (mixed >> 15)) * 2246822519U) >> 16;
}

bool is_floating(DataType type) { return type <= DataType::bfloat16; }

/// One call on blocks of `count` elements. The values are so small that every type holds every
/// partial result exactly, so the order of a reduction does not matter.
class Case {
 public:
  Case(Group& group, Memory& memory, const Call& call)
      : group_(group),
        memory_(memory),
        call_(call),
        rank_(group.rank()),
        size_(group.size()),
        count_(call.count),
        root_(call.peer),
        name_(concat("rank ", rank_, " of ", size_, " on ", group.transport(), ", ",
                     describe(call))) {}

  void all_reduce() {
    const auto data = array(held(rank_));
    group_.all_reduce(data.buffer(), call_.reduction).wait();
    data.expect(reduced(), name_);
  }

  void reduce() {
    const auto data = array(held(rank_));
    group_.reduce(data.buffer(), call_.reduction, root_).wait();
    data.expect(rank_ == root_ ? reduced() : held(rank_), name_);
  }

  void broadcast() {
    const auto data = array(held(rank_));
    group_.broadcast(data.buffer(), root_).wait();
    data.expect(held(root_), name_);
  }

  void all_gather() {
    const auto input = array(held(rank_));
    const auto output = blank(size_);
    group_.all_gather(input.buffer(), output.buffer()).wait();
    output.expect(block_of_all(0), name_);
    input.expect(held(rank_), name_ + ", input");
  }

  void gather() {
    const auto input = array(held(rank_));
    const auto output = blank(rank_ == root_ ? size_ : 0);
    group_.gather(input.buffer(), rank_ == root_ ? output.buffer() : Buffer{}, root_).wait();
    if (rank_ == root_) output.expect(block_of_all(0), name_);
  }

  void scatter() {
    const auto input = array(rank_ == root_ ? all_blocks() : Bytes{});
    const auto output = blank(1);
    group_.scatter(rank_ == root_ ? input.buffer() : Buffer{}, output.buffer(), root_).wait();
    output.expect(held(root_, rank_), name_);
  }

  void reduce_scatter() {
    const auto input = array(all_blocks());
    const auto output = blank(1);
    group_.reduce_scatter(input.buffer(), output.buffer(), call_.reduction).wait();
    output.expect(reduced(rank_), name_);
    input.expect(all_blocks(), name_ + ", input");
  }

  void all_to_all() {
    const auto input = array(all_blocks());
    const auto output = blank(size_);
    group_.all_to_all(input.buffer(), output.buffer()).wait();
    output.expect(block_of_all(rank_), name_);
  }

  void send_round_a_ring() {
    if (size_ == 1) return;
    const int before = (rank_ + size_ - 1) % size_;
    const auto input = array(held(rank_));
    const auto output = blank(1);
    auto sent = group_.send(input.buffer(), (rank_ + 1) % size_);
    group_.recv(output.buffer(), before).wait();
    sent.wait();
    output.expect(held(before), name_);
  }

  void in_place() {
    const auto data = array(all_blocks());
    const auto own = data.block(rank_, size_);
    group_.reduce_scatter(data.buffer(), own, call_.reduction).wait();
    group_.all_gather(own, data.buffer()).wait();
    group_.gather(own, data.buffer(), root_).wait();
    group_.scatter(data.buffer(), own, root_).wait();
    data.expect(joined([&](int block) { return reduced(block); }), name_ + ", in place");
  }

  /// Several collectives, polled from the last to the first.
  void collectives_in_flight() {
    std::vector<Array> arrays;
    std::vector<Work> works;
    for (int block = 0; block < 5; ++block) {
      arrays.push_back(array(held(rank_, block)));
      works.push_back(group_.all_reduce(arrays.back().buffer(), call_.reduction));
    }
    for (int block = 4; block >= 0; --block) {
      while (!works[block].poll()) std::this_thread::yield();
      arrays[block].expect(reduced(block), name_ + ", in flight");
    }
  }

  /// Every rank sends to every other before any receives, with a collective in between.
  void transfers_in_flight() {
    constexpr int messages = 3;
    const auto each_message = [&](const auto& action) {
      for (int index = 0; index < size_ * messages; ++index) {
        if (index / messages != rank_) action(index / messages, index % messages, index);
      }
    };
    std::vector<Array> inputs;
    std::vector<Array> outputs;
    for (int index = 0; index < size_ * messages; ++index) {
      inputs.push_back(array(held(rank_, index)));
      outputs.push_back(blank(1));
    }
    std::vector<Work> works;
    each_message([&](int peer, int, int index) {
      works.push_back(group_.send(inputs[index].buffer(), peer));
    });
    works.push_back(group_.barrier());
    works.back().wait();
    each_message([&](int peer, int, int index) {
      works.push_back(group_.recv(outputs[index].buffer(), peer));
    });
    for (auto& work : works) work.wait();
    each_message([&](int peer, int message, int index) {
      outputs[index].expect(held(peer, rank_ * messages + message), name_ + ", in flight");
    });
  }

 private:
  double value(int rank, std::size_t index) const {
    const auto noise = scramble(rank, index);
    if (call_.type == DataType::boolean) return (noise % (size_ + 1) == 0) == (index % 2 == 0);
    const double sign = call_.type != DataType::uint8 && (noise & 256U) != 0 ? -1 : 1;
    switch (call_.reduction) {
      case Reduction::product:
        return sign * (rank < 7 ? 1 + noise % 2 : 1);
      case Reduction::average:  // a multiple of the size, for backends that divide first
        return sign * (noise % 3) * (is_floating(call_.type) ? size_ : 1);
      default:
        return sign * (1 + noise % 15);
    }
  }

  double reduced_value(std::size_t index) const {
    double result = value(0, index);
    for (int rank = 1; rank < size_; ++rank) {
      const double next = value(rank, index);
      if (call_.reduction == Reduction::product) {
        result *= next;
      } else if (call_.reduction == Reduction::min) {
        result = std::min(result, next);
      } else if (call_.reduction == Reduction::max) {
        result = std::max(result, next);
      } else {
        result += next;
      }
    }
    if (call_.reduction == Reduction::average) result /= size_;
    return call_.type == DataType::boolean ? result != 0 : result;
  }

  /// One period of values, repeated to fill a block.
  Bytes tiled(int block, const std::function<double(std::size_t)>& value_at) const {
    const auto tile = encode(call_.type, std::min(count_, period),
                             [&](std::size_t index) { return value_at(block * period + index); });
    Bytes bytes;
    while (bytes.size() < call_.bytes()) bytes.insert(bytes.end(), tile.begin(), tile.end());
    bytes.resize(call_.bytes());
    return bytes;
  }

  Bytes joined(const std::function<Bytes(int)>& block_at) const {
    Bytes bytes;
    for (int index = 0; index < size_; ++index) {
      const auto block = block_at(index);
      bytes.insert(bytes.end(), block.begin(), block.end());
    }
    return bytes;
  }

  Bytes held(int rank, int block = 0) const {
    return tiled(block, [&](std::size_t index) { return value(rank, index); });
  }
  Bytes reduced(int block = 0) const {
    return tiled(block, [&](std::size_t index) { return reduced_value(index); });
  }
  Bytes all_blocks() const {
    return joined([&](int block) { return held(rank_, block); });
  }
  Bytes block_of_all(int block) const {
    return joined([&](int rank) { return held(rank, block); });
  }
  Array array(const Bytes& contents) const { return {memory_, call_.type, contents}; }
  Array blank(int blocks) const { return array(Bytes(blocks * call_.bytes(), std::byte{0x5a})); }

  Group& group_;
  Memory& memory_;
  Call call_;
  int rank_;
  int size_;
  std::size_t count_;
  int root_;
  std::string name_;
};

Call as(CallKind kind, Call call) {
  call.kind = kind;
  return call;
}

void check_reducing(Group& group, Memory& memory, Call call, std::size_t block_count) {
  Case(group, memory, as(CallKind::all_reduce, call)).all_reduce();
  Case(group, memory, as(CallKind::reduce, call)).reduce();
  call.count = block_count;
  Case(group, memory, as(CallKind::reduce_scatter, call)).reduce_scatter();
}

void check_moving(Group& group, Memory& memory, Call call, std::size_t block_count) {
  Case(group, memory, as(CallKind::broadcast, call)).broadcast();
  Case(group, memory, as(CallKind::send, call)).send_round_a_ring();
  call.count = block_count;
  Case(group, memory, as(CallKind::all_gather, call)).all_gather();
  Case(group, memory, as(CallKind::gather, call)).gather();
  Case(group, memory, as(CallKind::scatter, call)).scatter();
  Case(group, memory, as(CallKind::all_to_all, call)).all_to_all();
  Case(group, memory, as(CallKind::reduce_scatter, call)).in_place();
}

/// Sums that do round must still be the same, to the bit, on all ranks.
void check_identical_bits(Group& group, Memory& memory, DataType type, std::size_t count) {
  const Array data(memory, type, encode(type, count, [&](std::size_t index) {
                     return scramble(group.rank(), index) / 977.0 - 30;
                   }));
  group.all_reduce(data.buffer(), Reduction::sum).wait();
  const Array first(memory, type, data.read());
  group.broadcast(first.buffer(), 0).wait();
  data.expect(first.read(), concat("rank ", group.rank(), " against rank 0, ", name_of(type)));
}

void check_bad_arguments(Group& group, Memory& memory) {
  const Array array(memory, DataType::int32, Bytes(8 * (group.size() + 1)));
  const Buffer all = array.buffer();
  const Buffer one = {all.data, 1, all.type};
  const Buffer flags = {all.data, 1, DataType::boolean};
  const std::vector<std::function<Work()>> calls = {
      [&] { return group.broadcast(all, group.size()); },
      [&] { return group.reduce(all, Reduction::sum, -1); },
      [&] { return group.all_reduce(flags, Reduction::average); },
      [&] {
        return group.all_reduce({nullptr, 1, all.type}, Reduction::sum);
      },
      [&] { return group.all_gather(one, all); },
      [&] { return group.reduce_scatter(all, one, Reduction::sum); },
      [&] { return group.all_to_all(all, all); },
      [&] { return group.send(one, group.rank()); },
      [&] { return group.recv(one, group.size()); },
  };
  for (std::size_t index = 0; index < calls.size(); ++index) {
    try {
      calls[index]().wait();
    } catch (const std::invalid_argument&) {
      continue;
    }
    throw std::runtime_error(concat("bad call number ", index, " was accepted"));
  }
}

}  // namespace

void check_operations(Group& group, Memory& memory, const Options& options) {
  check_bad_arguments(group, memory);

  int turn = 0;
  const auto call_of = [&](DataType type, std::size_t count, Reduction reduction = Reduction::sum) {
    return Call{CallKind::all_reduce, type, reduction, ++turn % group.size(), count};
  };
  for (const auto type : data_types) {
    check_moving(group, memory, call_of(type, 131), 131);
    for (const auto reduction : reductions) {
      if (type == DataType::boolean && reduction == Reduction::average) continue;
      check_reducing(group, memory, call_of(type, 131, reduction), 131);
    }
    check_reducing(group, memory, call_of(type, 70'001), 7);
    if (is_floating(type)) check_identical_bits(group, memory, type, 1001);
  }

  const auto large = options.large_count;
  for (const std::size_t count : {0UL, 1UL, 7UL, 4099UL, large}) {
    const auto block_count = count == large ? (large / group.size()) | 1U : count;
    check_moving(group, memory, call_of(DataType::float32, count), block_count);
    check_reducing(group, memory, call_of(DataType::float32, count), block_count);
    group.barrier().wait();
  }
  check_reducing(group, memory, call_of(DataType::float32, large, Reduction::average), 1);
  check_identical_bits(group, memory, DataType::float32, large);

  for (const std::size_t count : {3UL, large / 3 / group.size()}) {
    Case(group, memory, call_of(DataType::float32, count)).collectives_in_flight();
    Case(group, memory, call_of(DataType::float32, count)).transfers_in_flight();
  }
  group.barrier().wait();
}

}  // namespace troupe::comm::suite
