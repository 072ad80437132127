#include "runtime/training/sync/wire_sum.hpp"

#include <cmath>

#include <ATen/ATen.h>

#include "tests/comm/cpu_groups.hpp"

namespace troupe::training {
namespace {

using comm::testing::over_shm;

struct Summed {
  at::Tensor sums;
  at::Tensor residuals;
};

/// Each has a row for each rank.
Summed sum_rows(job::Wire wire, const at::Tensor& terms) {
  const Summed summed{terms.clone(), at::zeros_like(terms)};
  const auto options = over_shm.options(static_cast<int>(terms.size(0)));
  comm::testing::with_groups(over_shm, options, [&](comm::Group& group) {
    WireSum(wire, group, summed.sums[group.rank()], summed.residuals[group.rank()]).finish();
  });
  return summed;
}

double largest_of(const at::Tensor& values) { return values.abs().max().item<double>(); }

TEST_CASE("all ranks get one sum, and the residuals have all that it lacks") {
  at::manual_seed(0);
  for (const auto& [wire, step] : {std::pair(job::Wire::bfloat16, 1.0 / 128),
                                   {job::Wire::int8, 1.0 / 127},
                                   {job::Wire::int4, 1.0 / 7}}) {
    for (const int ranks : {2, 3, 5}) {
      for (const int count : {1, 64, 1001}) {
        const at::Tensor terms = at::randn({ranks, count});
        const at::Tensor exact = terms.sum(0);
        const auto [sums, residuals] = sum_rows(wire, terms);
        CHECK(sums.eq(sums[0]).all().item<bool>());
        CHECK(largest_of(sums[0] + residuals.sum(0) - exact) < 1e-5);
        CHECK(largest_of(sums[0] - exact) > 0);
        CHECK(largest_of(sums[0] - exact) < step * ranks * largest_of(terms));
      }
    }
  }
}

TEST_CASE("a block is rounded by its own scale, and zeros stay zeros") {
  const at::Tensor terms = at::ones({2, 3, 64}) * at::tensor({1e20F, 0.0F, 1e-20F}).view({3, 1});
  const at::Tensor sum = sum_rows(job::Wire::int4, terms.flatten(1)).sums[0];
  CHECK(at::allclose(sum, terms.sum(0).flatten(), /*rtol=*/0.01, /*atol=*/0));
}

TEST_CASE("a NaN or an infinity reaches every rank") {
  for (const job::Wire wire : {job::Wire::bfloat16, job::Wire::int8, job::Wire::int4}) {
    for (const float bad : {NAN, INFINITY}) {
      const at::Tensor terms = at::ones({3, 200});
      terms[1][150] = bad;
      CHECK(!sum_rows(wire, terms).sums.isfinite().all(1).any().item<bool>());
    }
  }
}

}  // namespace
}  // namespace troupe::training
