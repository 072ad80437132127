#pragma once

// Checkpoints between hosts that share no file system, over the bulk channel.

#include <functional>
#include <memory>

#include "runtime/cluster/checkpoint_transfer.hpp"
#include "runtime/job/run_files.hpp"
#include "runtime/net/channel.hpp"

namespace troupe::cluster {

inline constexpr const char* folder_service = "run folder";

/// The scheduler's side of one connection. It takes parts of unpublished checkpoints, and gives
/// published ones. Nothing else in the folder can be reached.
void serve_folder(const job::RunFiles& files, net::Channel& channel);

/// The workers' side. On the scheduler's own host it goes straight to the folder; elsewhere a file
/// passes through TMPDIR.
std::unique_ptr<CheckpointTransfer> make_checkpoint_transfer(std::function<net::Channel()> connect);

}  // namespace troupe::cluster
