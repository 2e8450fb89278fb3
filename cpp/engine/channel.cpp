#include "engine/channel.hpp"

#include <span>

namespace tercet {
namespace {

std::span<const Slot::Extent> all_extents(const Record& record) {
  return {extents_of(record), record.bytes / sizeof(Slot::Extent)};
}

}  // namespace

// The ring is backed as it fills, so that pairs that exchange little cost little.
void Outbox::commit(size_t bytes) {
  bytes = std::min(capacity_, std::max({bytes, 2 * committed_, size_t{16} << 10}));
  segment_->commit(ring_ + committed_, bytes - committed_);
  committed_ = bytes;
}

const std::byte* Inbox::borrow(const Record& record) {
  size_t end = 0;
  for (auto [offset, bytes] : all_extents(record)) end = std::max<size_t>(end, offset + bytes);
  return heap_->of_peer(sender_, end);
}

void Inbox::park(Record record) {
  std::vector<std::byte> storage;
  if (record.kind == Slot::kLoan) {
    const std::byte* base = borrow(record);
    for (auto [offset, bytes] : all_extents(record)) {
      storage.insert(storage.end(), base + offset, base + offset + bytes);
    }
    record.kind = Slot::kCopiedLoan;
  } else {
    storage.assign(record.payload, record.payload + record.bytes);
  }
  record.payload = storage.data();
  record.bytes = storage.size();
  parked_[record.envelope.context].push_back({record, std::move(storage)});
  release_slot();
}

bool Inbox::peek_parked(uint64_t context, Record& record) {
  auto found = parked_.find(context);
  if (found == parked_.end()) return false;
  record = found->second.front().record;
  return true;
}

bool Inbox::release_parked(uint64_t context) {
  auto found = parked_.find(context);
  if (found == parked_.end()) return false;
  found->second.pop_front();
  if (found->second.empty()) parked_.erase(found);
  return true;
}

}  // namespace tercet
