#include "runtime/cuda/nccl/communicator.hpp"

#include <stdexcept>
#include <thread>
#include <utility>

#include <nccl.h>

#include "messages/text.hpp"
#include "runtime/comm/error.hpp"

namespace troupe::comm::nccl {
namespace {

constexpr std::string_view digits = "0123456789abcdef";

void throw_if_failed(ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const std::string_view detail = ncclGetLastError(nullptr);
  const auto message = concat("NCCL failed: ", ncclGetErrorString(result),
                              detail.empty() ? "" : ": ", printable(detail));
  // A connection that breaks shows as any of these, depending on the transport and the moment.
  if (result == ncclRemoteError || result == ncclSystemError || result == ncclInternalError) {
    throw Error(Error::Kind::peer_failed, message);
  }
  throw std::runtime_error(message);
}

bool is_in_progress(ncclComm_t handle) {
  ncclResult_t status = ncclSuccess;
  throw_if_failed(ncclCommGetAsyncError(handle, &status));
  throw_if_failed(status);
  return status == ncclInProgress;
}

ncclUniqueId parse_unique_id(const std::string& text) {
  check_unique_id(text);
  ncclUniqueId id;
  for (std::size_t i = 0; i < sizeof id.internal; ++i) {
    const auto byte = digits.find(text[2 * i]) * 16 + digits.find(text[2 * i + 1]);
    id.internal[i] = static_cast<char>(byte);
  }
  return id;
}

ncclDataType_t type_of(const Call& call) {
  switch (call.type) {
    case DataType::float32:
      return ncclFloat32;
    case DataType::float64:
      return ncclFloat64;
    case DataType::float16:
      return ncclFloat16;
    case DataType::bfloat16:
      return ncclBfloat16;
    case DataType::int32:
      return ncclInt32;
    case DataType::int64:
      return ncclInt64;
    case DataType::uint8:
    case DataType::boolean:
      return ncclUint8;
  }
  throw std::invalid_argument("not a data type");
}

ncclRedOp_t reduction_of(const Call& call) {
  switch (call.reduction) {
    case Reduction::sum:
      // A sum of bytes would leave values other than 0 and 1.
      return call.type == DataType::boolean ? ncclMax : ncclSum;
    case Reduction::average:
      return ncclAvg;
    case Reduction::product:
      return ncclProd;
    case Reduction::min:
      return ncclMin;
    case Reduction::max:
      return ncclMax;
  }
  throw std::invalid_argument("not a reduction");
}

ncclResult_t enqueue(const Request& request, ncclComm_t handle, cudaStream_t stream) {
  const auto& [call, input, output] = request;
  const auto type = type_of(call);
  const auto reduction = reduction_of(call);
  switch (call.kind) {
    case CallKind::all_reduce:
      return ncclAllReduce(input, output, call.count, type, reduction, handle, stream);
    case CallKind::reduce:
      return ncclReduce(input, output, call.count, type, reduction, call.peer, handle, stream);
    case CallKind::broadcast:
      return ncclBroadcast(input, output, call.count, type, call.peer, handle, stream);
    case CallKind::all_gather:
      return ncclAllGather(input, output, call.count, type, handle, stream);
    case CallKind::gather:
      return ncclGather(input, output, call.count, type, call.peer, handle, stream);
    case CallKind::scatter:
      return ncclScatter(input, output, call.count, type, call.peer, handle, stream);
    case CallKind::reduce_scatter:
      return ncclReduceScatter(input, output, call.count, type, reduction, handle, stream);
    case CallKind::all_to_all:
      return ncclAlltoAll(input, output, call.count, type, handle, stream);
    case CallKind::send:
      return ncclSend(input, call.count, type, call.peer, handle, stream);
    case CallKind::recv:
      return ncclRecv(output, call.count, type, call.peer, handle, stream);
    case CallKind::barrier:
      break;
  }
  throw std::invalid_argument("not a call that NCCL has");
}

}  // namespace

std::string create_unique_id() {
  ncclUniqueId id;
  throw_if_failed(ncclGetUniqueId(&id));
  std::string text;
  for (const char character : id.internal) {
    const auto byte = static_cast<unsigned char>(character);
    text += {digits[byte / 16], digits[byte % 16]};
  }
  return text;
}

void check_unique_id(const std::string& id) {
  if (id.size() != 2 * sizeof(ncclUniqueId) || id.find_first_not_of(digits) != std::string::npos) {
    throw std::invalid_argument(quote(id) + " is not an id of the NCCL backend");
  }
}

// An abort and a destroy block, even on a non-blocking communicator: they wait for every kernel on
// the GPU, other communicators' too, and may wait for ever on a frozen peer. So they have a thread,
// which nobody has to join. It selects its GPU now, as by then the driver may let no call through.
Communicator::Communicator(const Place& place) : place_(place) {
  std::promise<void> selected;
  std::promise<void> released;
  const std::future<void> is_ready = selected.get_future();
  released_ = released.get_future();
  std::thread([gpu = place.gpu, shared = shared_, order = order_->get_future(),
               selected = std::move(selected), released = std::move(released)]() mutable {
    // If a call here fails there is nothing better left to try.
    cudaSetDevice(gpu);
    selected.set_value();
    const auto function = order.get() == Release::abort ? ncclCommAbort : ncclCommDestroy;
    std::unique_lock lock(shared->in_use);
    shared->is_released = true;
    ncclComm_t handle = std::exchange(shared->handle, nullptr);
    lock.unlock();
    if (handle != nullptr) function(handle);
    shared.reset();
    released.set_value();
  }).detach();
  is_ready.wait();
}

void Communicator::join(const std::string& id) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  if (place_.max_blocks > 0) config.maxCTAs = place_.max_blocks;
  const std::scoped_lock lock(shared_->in_use);
  if (shared_->is_released) return;
  throw_if_failed(ncclCommInitRankConfig(&shared_->handle, place_.size, parse_unique_id(id),
                                         place_.rank, &config));
}

void Communicator::check() {
  const std::unique_lock lock(shared_->in_use, std::try_to_lock);
  if (lock && shared_->handle != nullptr) is_in_progress(shared_->handle);
}

bool Communicator::is_settled() {
  const std::scoped_lock lock(shared_->in_use);
  if (shared_->handle == nullptr || is_in_progress(shared_->handle)) return false;
  is_launching_ = false;
  return true;
}

void Communicator::call(const Request& request) {
  const std::scoped_lock lock(shared_->in_use);
  if (shared_->is_released || request.call.count == 0) return;
  is_launching_ = true;
  throw_if_failed(enqueue(request, shared_->handle, stream().handle()));
}

void Communicator::release(Release how) {
  if (order_) std::exchange(order_, std::nullopt)->set_value(how);
}

bool Communicator::is_quiet() const {
  // A launch that was under way may still put its kernel on the stream, until the abort returns.
  if (is_launching_ && released_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    return false;
  }
  return shared_->stream.has_stopped();
}

void Communicator::wait_until_released(std::chrono::steady_clock::time_point limit) const {
  released_.wait_until(limit);
}

}  // namespace troupe::comm::nccl
