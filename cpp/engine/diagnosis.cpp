#include "engine/diagnosis.hpp"

namespace tercet {
namespace {

bool has_completed(const Call& latest, uint64_t sequence) {
  return latest.sequence > sequence ||
         (latest.sequence == sequence && latest.state == Call::kComplete);
}

// Compares the latest operation that both ranks have entered.
bool disagree(const Journal& own, const Journal& other, const Envelope& envelope) {
  auto theirs = other.latest(envelope.context, envelope.sequence);
  if (!theirs) return false;
  auto ours = own.latest(envelope.context, theirs->sequence);
  return ours && ours->sequence == theirs->sequence && ours->chain != theirs->chain;
}

}  // namespace

std::optional<Fault> diagnose(const Operation& operation) {
  const Engine& engine = *operation.context().engine;
  const Envelope& envelope = operation.envelope();
  std::optional<Fault> fault;
  for (int rank : operation.context().members) {
    if (rank == engine.rank()) continue;
    // In this order: the journal of a rank that has gone no longer changes.
    bool gone = engine.is_gone(rank) || engine.abandonment(rank, envelope.context);
    const Journal& journal = engine.segment().block(rank).journal;
    if (disagree(engine.own_block().journal, journal, envelope)) {
      return Fault{Fault::kMismatch, rank};
    }
    auto latest = journal.latest(envelope.context);
    bool completed = latest && has_completed(*latest, envelope.sequence);
    bool awaited = rank == operation.obstacle().rank;
    // A rank that is past this operation and still owes us something has run a different one.
    if (completed && awaited) return Fault{Fault::kMismatch, rank};
    bool unfinished = latest ? !completed : journal.count() <= Journal::kLength;
    if (gone && (awaited || unfinished) && !fault) fault = Fault{Fault::kPeerLost, rank};
  }
  return fault;
}

}  // namespace tercet
