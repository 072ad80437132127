#pragma once

namespace troupe {

/// All of cluster-node. A program that registers models, sources or losses of its own and then
/// calls this is a cluster-node that knows them. It must not have started a thread.
int main(int argc, char** argv);

}  // namespace troupe
