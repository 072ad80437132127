#pragma once

// All that a model, a data set, a loss or a hook of your own needs. docs/own-model.md explains it.

#include <troupe/data.hpp>
#include <troupe/loss.hpp>
#include <troupe/model.hpp>
#include <troupe/parallel.hpp>
#include <troupe/plugin.hpp>
#include <troupe/program.hpp>
