#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runtime/os/endpoint.hpp"

namespace troupe::cluster {

/// What a launcher's variables say of this process.
struct Launch {
  std::string launcher;  ///< its name; empty if there is none, and this is rank 0 of 1
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  bool is_on_one_host = true;  ///< as far as is known
  int gpu = -1;                ///< the one that the launcher chose, if it did
  std::optional<os::Endpoint> rendezvous_endpoint;
  bool is_given = false;  ///< the rendezvous is the user's own choice
};

using Environment = std::function<std::optional<std::string>(const std::string&)>;

/// This process's own. A variable that is empty counts as not set.
std::optional<std::string> own_environment(const std::string& name);

/// Of nested launchers the inner wins: torchrun, then Paddle, Open MPI and Slurm. `given` replaces
/// the rendezvous that the variables lead to. Throws `InputError`, also if there is none.
Launch read_launch(const Environment& environment, const std::optional<os::Endpoint>& given);

/// Where rank 0 listens: at the rendezvous, or on all addresses if others reach that through a
/// proxy or a translation, so that it is none of this host's.
os::Endpoint place_to_listen(const Launch& launch);

/// Whether a launcher has run this command before, and now repeats it.
bool counts_a_restart(const Environment& environment);
/// The same in all that one torchrun starts on a host. It counts no restart for another host's
/// sake.
std::optional<std::string> launch_id(const Environment& environment);
/// Whether a launcher would repeat it after any exit status but 0.
bool restarts_on_failure(const Environment& environment);

}  // namespace troupe::cluster
