#include <algorithm>
#include <functional>
#include <stdexcept>
#include <thread>

#include "messages/text.hpp"
#include "runtime/comm/call.hpp"
#include "runtime/comm/error.hpp"
#include "tests/comm/suite_array.hpp"

namespace troupe::comm::suite {
namespace {

Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  throw std::runtime_error("an operation that cannot complete ended well");
}

void expect(const Error& error, std::initializer_list<Error::Kind> kinds,
            std::initializer_list<std::string> phrases) {
  if (std::find(kinds.begin(), kinds.end(), error.kind()) == kinds.end()) {
    throw std::runtime_error(concat("an error of the wrong kind: ", error.what()));
  }
  for (const auto& phrase : phrases) {
    if (std::string_view(error.what()).find(phrase) == std::string_view::npos) {
      throw std::runtime_error(concat(quote(phrase), " is missing from: ", error.what()));
    }
  }
}

/// The first error ends the group.
void expect_ended(Group& group, const Error& first) {
  expect(error_of([&] { group.barrier().wait(); }), {first.kind()}, {first.what()});
}

Call altered(Call call, Mismatch mismatch) {
  switch (mismatch) {
    case Mismatch::kind:
      return {CallKind::all_reduce, call.type, call.reduction, 0, call.count};
    case Mismatch::count:
      ++call.count;
      break;
    case Mismatch::type:
      call.type = DataType::int32;
      break;
    case Mismatch::reduction:
      call.reduction = Reduction::max;
      break;
    case Mismatch::root:
      call.peer = 1;
      break;
  }
  return call;
}

bool is_last(const Group& group) { return group.rank() == group.size() - 1; }

}  // namespace

void check_mismatch(Group& group, Memory& memory, Mismatch mismatch) {
  const Call usual = {CallKind::reduce, DataType::float32, Reduction::sum, 0, 100};
  const Call odd = altered(usual, mismatch);
  const Call call = is_last(group) ? odd : usual;
  const Array data(memory, call.type, Bytes(call.bytes()));
  const auto error = error_of([&] {
    auto work = call.kind == CallKind::reduce
                    ? group.reduce(data.buffer(), call.reduction, call.peer)
                    : group.all_reduce(data.buffer(), call.reduction);
    work.wait();
  });
  expect(error, {Error::Kind::mismatch},
         {"rank 0 called " + describe(usual),
          concat("rank ", group.size() - 1, " called ", describe(odd))});
  expect_ended(group, error);
}

void check_timeout(Group& group, Memory& memory) {
  if (is_last(group)) return;
  const Array data(memory, DataType::float32, Bytes(400));
  const auto error = error_of([&] { group.all_reduce(data.buffer(), Reduction::sum).wait(); });
  expect(error, {Error::Kind::timed_out},
         {"all_reduce", concat(": rank ", group.size() - 1, " never arrived")});
  expect_ended(group, error);
}

void check_abort(Group& group, Memory& memory) {
  if (is_last(group)) return;
  const Array data(memory, DataType::float32, Bytes(400));
  const auto error = error_of([&] {
    auto work = group.all_reduce(data.buffer(), Reduction::sum);
    const std::jthread aborter([&] { group.abort("the suite asked"); });
    work.wait();
  });
  // With more than one rank aborting, another's abort may get here first.
  const auto or_else = group.size() > 2 ? Error::Kind::peer_failed : Error::Kind::aborted;
  expect(error, {Error::Kind::aborted, or_else}, {"the suite asked"});
  expect_ended(group, error);
}

}  // namespace troupe::comm::suite
