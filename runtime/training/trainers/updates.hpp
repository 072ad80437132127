#pragma once

// What a step does to the tables. Every worker derives the same.

#include "runtime/training/trainers/table_context.hpp"

namespace troupe::training {

/// Completes a vote that has its loss and its count.
Vote with_norm(Vote vote, double gradient_norm);

/// None if the step is skipped, or the job infers.
std::optional<tables::Update> update_for(const TableContext& context, const Vote& vote, Step step);

/// The copies and shrinks that follow a step, if any do.
std::optional<tables::Maintain> maintenance_after(const TableContext& context, Step step);
/// Those that are left when the run ends with that step.
std::optional<tables::Maintain> final_maintenance(const TableContext& context, Step step);

}  // namespace troupe::training
