#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

struct CUstream_st;

/// A stand-in for the CUDA runtime and NCCL, linked in their place. Ranks are threads, each with
/// a GPU number of its own, and device memory is host memory.
///
/// It does the least that the real ones promise. Queued work runs only while somebody polls, and
/// communication overtakes compute wherever no event forbids it. Every NCCL call is first in
/// progress; first use waits for the peers; no send is buffered; outputs hold garbage while an
/// operation runs and after an abort; and freeing anything waits for the whole GPU. Freeing memory
/// holds the driver's lock meanwhile, so all other calls for that GPU wait too.
namespace troupe::stand_in {

enum class Rule {
  select_a_gpu_first,
  use_non_blocking_streams,
  copy_from_pinned_memory,
  never_block_on_a_stream,
  use_non_blocking_communicators,
  poll_while_in_progress,
  one_thread_at_a_time,
  abort_after_an_error,
  abort_together,
  destroy_only_when_idle,
  no_use_after_release,
  release_every_communicator,
  use_a_fresh_id,
  one_rank_per_gpu,
  calls_must_match,
  no_opposing_sends,
  one_launch_order,
};

/// The byte that fills buffers whose content is undefined.
inline constexpr unsigned char poison = 0xdb;

struct Conditions {
  /// As over sockets. Over NVLink they are not, and an aborted kernel still signals its peers: they
  /// end well, with its input if that is one small message, and otherwise with garbage.
  bool lost_peers_are_noticed = true;
  bool aborts_send_old_data = false;  ///< that small message is the communicator's previous one
  bool aborts_hang = false;           ///< before they stop any kernel
  bool releases_hang = false;         ///< after that, as when a peer on the same host is frozen
  bool calls_linger = false;          ///< threads stay inside ncclCommGetAsyncError
  bool gpus_have_faulted = false;     ///< as after an illegal address in a kernel
  std::chrono::milliseconds deadlock_after = std::chrono::seconds(20);
};

struct Counts {
  int events_created = 0;
  int whole_gpu_waits = 0;
  int in_progress_answers = 0;
  int open_communicators = 0;
  int open_streams = 0;
  int kernels_in_flight = 0;  ///< NCCL's
  int freeing_threads = 0;    ///< that hold the driver's lock
  int lingering_threads = 0;  ///< held up by one of the `Conditions`
};

/// One for each test, which fails if it ends with a breach that it has not taken.
class Machine {
 public:
  Machine();
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  void set(const Conditions& conditions);
  /// The GPUs' clock moves only so.
  void let_pass(std::chrono::milliseconds time);
  Counts counts() const;
  std::vector<Rule> take_breaches();
  /// Counts each communicator that is still open as a breach, as the destructor does.
  void audit();
};

/// Queues a compute kernel.
void launch(CUstream_st* stream, std::function<void()> kernel);

/// A compute kernel that runs until the test lets it end.
class Gate {
 public:
  explicit Gate(CUstream_st* stream);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  void open() { *open_ = true; }

 private:
  std::shared_ptr<std::atomic<bool>> open_ = std::make_shared<std::atomic<bool>>(false);
};

/// Lets the GPUs run until all that is left waits for something else.
void run_until_stuck();

}  // namespace troupe::stand_in
