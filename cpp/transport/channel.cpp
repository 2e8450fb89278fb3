#include "transport/channel.hpp"

#include <utility>

namespace tercet {

// The ring is backed as it fills, so that pairs that exchange little cost little.
void Outbox::commit(size_t bytes) {
  bytes = std::min(capacity_, std::max({bytes, 2 * committed_, size_t{16} << 10}));
  segment_->commit(ring_ + committed_, bytes - committed_);
  committed_ = bytes;
}

bool Outbox::ask_for_room(uint64_t context) {
  if (link_) {
    link_->ask_for_room(receiver_, context);
    return false;
  }
  uint64_t asked = std::max(released_, channel_->in_the_way.load(std::memory_order_relaxed));
  for (uint64_t count = sent_; count > asked; --count) {
    const Slot& slot = channel_->slots[(count - 1) % Channel::kSlots];
    if (is_message(slot.kind) || slot.context == context) continue;
    channel_->in_the_way.store(count, std::memory_order_relaxed);
    return true;
  }
  return false;
}

void Inbox::set_aside(Record record, std::vector<std::byte> storage) {
  record.payload = storage.data();
  record.bytes = storage.size();
  Backlog& backlog = unexpected_[record.envelope.context];
  backlog.records.push_back({record, std::move(storage)});
  backlog.bytes += record.bytes + sizeof(Kept);
  *unexpected_bytes_ += record.bytes + sizeof(Kept);
  if (backlog.bytes >= capacity_ && backlog.hold < 0) hold(record.envelope.context, backlog);
  pop();
}

void Inbox::discard(uint64_t context) {
  while (!unexpected_.empty() && release_unexpected(context)) {
  }
}

// A hold is to its sender like a full ring, but for one context. It lasts until we catch up.
void Inbox::hold(uint64_t context, Backlog& backlog) {
  if (channel_->hold_count == Channel::kHolds) {
    // We may never catch up with a context that its sender has given up, and no more will come.
    for (auto& [id, other] : unexpected_) {
      if (other.hold >= 0 && segment_->abandonment(sender_, id)) lift_hold(other);
    }
  }
  auto* word = std::ranges::find_if(channel_->holds, [](auto& each) { return each == 0; });
  if (word == std::end(channel_->holds)) return;
  backlog.hold = word - channel_->holds;
  word->store(context);
  channel_->hold_count.fetch_add(1);
  if (link_) link_->send_receipt(sender_);
}

void Inbox::lift_hold(Backlog& backlog) {
  channel_->holds[std::exchange(backlog.hold, -1)].store(0);
  channel_->hold_count.fetch_sub(1);
  if (link_) link_->send_receipt(sender_);
}

bool Inbox::peek_unexpected(uint64_t context, Record& record) {
  auto found = unexpected_.find(context);
  if (found == unexpected_.end()) return false;
  record = found->second.records.front().record;
  return true;
}

bool Inbox::release_unexpected(uint64_t context) {
  auto found = unexpected_.find(context);
  if (found == unexpected_.end()) return false;
  Backlog& backlog = found->second;
  size_t bytes = backlog.records.front().record.bytes + sizeof(Kept);
  backlog.bytes -= bytes;
  *unexpected_bytes_ -= bytes;
  backlog.records.pop_front();
  if (!backlog.records.empty()) return true;
  if (backlog.hold >= 0) lift_hold(backlog);
  unexpected_.erase(found);
  return true;
}

}  // namespace tercet
