#pragma once

// A job's data, as several processes share it.

#include <string>
#include <vector>

#include "runtime/cluster/batch_exchange.hpp"
#include "runtime/data/feeder.hpp"
#include "runtime/job/fingerprints.hpp"

namespace troupe::training {

enum class DataSet { train, test };

/// A line for each file's contents.
std::vector<std::string> describe_files(const job::Fingerprints& inputs);

/// Those, after one for the sizes of the sets.
std::vector<std::string> describe_data(const job::Fingerprints& inputs,
                                       const data::Sources& sources);

/// Lets other processes ask this one for batches, if it is a sampler.
void offer_batches(cluster::BatchExchange& exchange, const data::Sources& sources);

/// `exchange` may be null, and must outlive the result if it is not.
data::Feeder::Elsewhere from_samplers(cluster::BatchExchange* exchange, DataSet set,
                                      data::PixelType pixels);

}  // namespace troupe::training
