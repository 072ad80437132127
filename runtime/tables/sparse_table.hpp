#pragma once

#include <memory>

#include "runtime/tables/protocol.hpp"

namespace troupe::tables {

/// One server's part of a sparse table. Any thread may make any call.
class SparseTable {
 public:
  explicit SparseTable(SparseSpec spec);
  ~SparseTable();

  const SparseSpec& spec() const { return spec_; }
  std::int64_t size() const;
  Keys keys_in(std::size_t stripe) const;

  PulledRows pull(const Keys& keys) const;
  /// Makes the rows that it lacks.
  void push(const Rows& gradients, Stride stride);
  /// The same, but the changes are added to the vectors as they are.
  void add(const Rows& changes);

  Floats read(const Keys& keys) const;
  void write(const Keys& keys, const Floats& records);

  /// Decays the counts, and drops the rows that have a low score or have long gone unseen.
  void shrink();
  /// Takes the rows that have changed since the source's `forget_changes`, or else all in place of
  /// its own.
  void copy_from(const SparseTable& source, bool only_changed);
  void forget_changes();

 private:
  struct Head;
  struct Stripe;

  /// Calls `visit(stripe, index, head)` for each key, with its stripe locked. Where keys `makes`
  /// no rows, the head of one that is absent is null.
  template <bool makes, class Visit>
  void for_each(const Keys& keys, Visit visit) const;
  /// Calls `change(body, values)` for each row that has a vector, once its counts have been added.
  template <class Change>
  void take(const Rows& rows, Change change);

  float* body_of(const Stripe& stripe, const Head& head) const;
  void give_body(Stripe& stripe, Head& head) const;
  /// What a pull gives for a row that has no vector, and a push starts from.
  void first_vector(Key key, float* vector) const;
  void first_body(Key key, float* body) const;

  const SparseSpec spec_;
  const std::size_t body_width_;  ///< a vector and its optimizer's state
  std::unique_ptr<Stripe[]> stripes_;
};

}  // namespace troupe::tables
