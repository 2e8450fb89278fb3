// The two ends of a channel: a queue of records from one rank to another.
//
// Each end belongs to one process, and is used under that process's engine lock. If the other
// rank is on another machine, the records go through the link.
#pragma once

#include <algorithm>
#include <cstring>
#include <list>
#include <span>
#include <unordered_map>
#include <vector>

#include "transport/link.hpp"
#include "transport/segment.hpp"
#include "transport/stager.hpp"
#include "transport/system.hpp"

namespace tercet {

// How far to move a payload along, so that copying it from `source` is quick.
inline size_t detour(const std::byte* target, const std::byte* source, size_t bytes) {
  return source && is_awkward_copy(target, source, bytes) ? kApart : 0;
}

class Outbox {
 public:
  Outbox(const Segment& segment, Link* link, int sender, int receiver, bool crowded)
      : link_(segment.is_remote(receiver) ? link : nullptr),
        crowded_(crowded),
        sender_(sender),
        receiver_(receiver),
        segment_(&segment),
        channel_(&segment.channel(sender, receiver)),
        ring_(segment.ring(sender, receiver)),
        capacity_(segment.ring_bytes()) {}

  // Where to write the payload of the next record, or null until the receiver makes room.
  // A payload of at most half the ring always fits once the receiver has caught up.
  // `source` is where it will be copied from, if that is known.
  std::byte* reserve(size_t bytes, const std::byte* source = nullptr) {
    if (link_) return link_->reserve(receiver_, bytes);
    if (sent_ >= Channel::kSlots && !is_released(sent_ - Channel::kSlots + 1)) return nullptr;
    if (sent_ == 0) segment_->commit(channel_, sizeof *channel_);
    next_head_ = head_;
    if (bytes <= Slot::kInlineBytes) return staged_inline_;
    if (crowded_ && bytes >= kRewoundBytes && is_released(sent_)) {
      // Ranks that share a core share its cache, and the start of the ring may still be in it.
      next_head_ = tail_ = head_ = ends_[(sent_ - 1) % Channel::kSlots] = 0;
    }
    size_t offset = head_ % capacity_, padded = (bytes + kApart - 1) / kApart * kApart;
    if (offset + padded > capacity_) {
      next_head_ += capacity_ - offset;
      offset = 0;
    }
    next_head_ += padded;
    if (next_head_ + kApart - tail_ > capacity_) {
      refresh();
      if (next_head_ - tail_ > capacity_) return nullptr;
    }
    if (size_t gap = detour(ring_ + offset, source, bytes);
        offset + padded + gap <= capacity_ && next_head_ + gap - tail_ <= capacity_) {
      offset += gap;
      next_head_ += gap;
    }
    if (offset + padded > committed_) commit(offset + padded);
    std::memcpy(staged_inline_, &offset, sizeof offset);
    return ring_ + offset;
  }

  // Sends the reserved record, and returns its number, which only a single-copy read needs.
  uint64_t publish(Slot::Kind kind, size_t bytes, const Envelope& envelope) {
    if (link_) return link_->publish(receiver_, kind, bytes, envelope), 0;
    if (sent_ == 0) segment_->block(receiver_).add_sender(sender_);
    // The receiver polls these lines, so write them in one burst.
    Slot& slot = channel_->slots[sent_ % Channel::kSlots];
    ends_[sent_ % Channel::kSlots] = head_ = next_head_;
    constexpr size_t kFirst = Slot::kFirstLineBytes;
    if (bytes > kFirst && bytes <= Slot::kInlineBytes && kind != Slot::kCommon) {
      std::memcpy(slot.payload + kFirst, staged_inline_ + kFirst, Slot::kInlineBytes - kFirst);
    }
    slot.kind = kind;
    slot.bytes = bytes;
    slot.context = envelope.context;
    slot.sequence = envelope.sequence;
    slot.chain = envelope.chain;
    std::memcpy(slot.payload, staged_inline_, kFirst);
    slot.stamp.store(static_cast<uint32_t>(++sent_), std::memory_order_release);
    prepare_next(kind == Slot::kCommon ? 0 : bytes);
    return sent_;
  }

  // Copies data into a reserved payload.
  void fill(std::byte* target, const std::byte* source, size_t bytes) {
    link_ ? void(std::memcpy(target, source, bytes)) : stager_.copy(target, source, bytes);
  }

  const Stager& stager() const { return stager_; }

  // Whether the receiver has found that it can read this process's memory.
  bool can_be_read() const { return channel_->read.access == Channel::Read::kAllowed; }
  bool is_remote() const { return link_; }

  // Sends the reserved record, which has no payload of its own, with one in the common ring.
  uint64_t publish_common(uint64_t offset, size_t bytes, const Envelope& envelope) {
    std::memcpy(staged_inline_, &offset, sizeof offset);
    return publish(Slot::kCommon, bytes, envelope);
  }

  // Whether the receiver wants no more of a context's collectives for now.
  bool is_held(uint64_t context) const {
    uint64_t holds = channel_->hold_count.load(std::memory_order_acquire);
    if (!holds) return false;
    if (holds == Channel::kHolds && segment_->block(receiver_).is_full) return true;
    return std::ranges::any_of(channel_->holds, [&](auto& hold) { return hold == context; });
  }

  // For a sender that has no room. The receiver may have no reason to look at this queue before it
  // gets what we want to send, so asks it to set aside the collectives of all contexts but that
  // one. Returns whether the receiver must be woken for that.
  static constexpr uint64_t kNoContext = 0;
  bool ask_for_room(uint64_t context);

  // Calls visit(slot) for each record that the receiver has not taken.
  template <class Visit>
  void each_unread(Visit visit) {
    if (sent_) refresh();
    for (uint64_t at = released_; at < sent_; ++at) visit(channel_->slots[at % Channel::kSlots]);
  }

  bool is_released(uint64_t record) {
    if (released_ < record) refresh();
    return released_ >= record;
  }

 private:
  static constexpr size_t kPreparedBytes = 2 << 10, kRewoundBytes = 4 << 10;

  // The receiver's count is read only when the last reading is not enough: it is a cache miss.
  void refresh() {
    uint64_t released = channel_->released.load(std::memory_order_acquire);
    if (released == released_) return;
    released_ = released;
    tail_ = ends_[(released - 1) % Channel::kSlots];
  }
  void commit(size_t bytes);
  // The receiver has read the lines that the next record will take, and taking them back costs as
  // much as the message itself. So that starts now, for a record like the last.
  void prepare_next(size_t bytes) {
    for (uint64_t next : {sent_, sent_ + 1}) {
      Slot& slot = channel_->slots[next % Channel::kSlots];
      os::prepare_store(&slot);
      if (bytes > Slot::kFirstLineBytes) os::prepare_store(slot.payload + Slot::kFirstLineBytes);
    }
    if (bytes <= Slot::kInlineBytes || bytes > kPreparedBytes) return;
    if (head_ + bytes - tail_ > capacity_) return;
    size_t start = head_ % capacity_, end = std::min(start + bytes, committed_);
    for (size_t at = start; at < end; at += 64) os::prepare_store(ring_ + at);
  }

  Link* link_;
  Stager stager_;
  bool crowded_;
  int sender_, receiver_;
  const Segment* segment_;
  Channel* channel_;
  std::byte* ring_;
  size_t capacity_, committed_ = 0;
  uint64_t sent_ = 0, released_ = 0;
  uint64_t head_ = 0, next_head_ = 0, tail_ = 0;  // Bytes of the ring ever taken, and given back.
  alignas(32) std::byte staged_inline_[Slot::kInlineBytes] = {};
  uint64_t ends_[Channel::kSlots] = {};  // The head after each record in flight.
};

class Inbox {
 public:
  Inbox(const Segment& segment, Link* link, int sender, int receiver, size_t& unexpected_bytes)
      : link_(segment.is_remote(sender) ? link : nullptr),
        segment_(&segment),
        channel_(&segment.channel(sender, receiver)),
        ring_(segment.ring(sender, receiver)),
        common_ring_(segment.common_ring(sender)),
        capacity_(segment.ring_bytes()),
        unexpected_bytes_(&unexpected_bytes),
        sender_(sender) {}

  // The record at the head of the channel, if there is one.
  bool front(Record& record) const {
    if (link_) return link_->front(sender_, record);
    const Slot& slot = channel_->slots[taken_ % Channel::kSlots];
    if (expects_both_lines_) __builtin_prefetch(slot.payload + Slot::kFirstLineBytes);
    if (slot.stamp.load(std::memory_order_acquire) != static_cast<uint32_t>(taken_ + 1)) {
      return false;
    }
    bool is_common = slot.kind == Slot::kCommon;
    const std::byte* ring = is_common ? common_ring_ : ring_;
    const std::byte* payload =
        slot.bytes <= Slot::kInlineBytes ? slot.payload : ring + slot.ring_offset;
    record = {is_common ? Slot::kData : slot.kind,
              {slot.context, slot.sequence, slot.chain},
              payload,
              slot.bytes};
    return true;
  }
  void pop() {
    if (link_) return link_->pop(sender_);
    const Slot& slot = channel_->slots[taken_ % Channel::kSlots];
    expects_both_lines_ = slot.bytes > Slot::kFirstLineBytes && slot.bytes <= Slot::kInlineBytes;
    bool can_wait = is_slight(slot);
    if (++taken_ % kReleasedAtOnce && can_wait) return;
    channel_->released.store(taken_, std::memory_order_release);
  }
  // Moves the head, a collective's record, to the unexpected queue, so that it holds up nothing.
  void set_aside(Record record, std::vector<std::byte> payload);
  void discard(uint64_t context);
  // Whether the sender has asked for that.
  bool is_in_the_way() const {
    if (link_) return link_->is_in_the_way(sender_);
    return taken_ < channel_->in_the_way.load(std::memory_order_relaxed);
  }

  // The oldest record of a context's collectives, if it is set aside or at the head.
  bool peek(uint64_t context, Record& record) {
    if (!unexpected_.empty() && peek_unexpected(context, record)) return true;
    return front(record) && !is_message(record.kind) && record.envelope.context == context;
  }

  // Takes the record that `peek` found.
  void release(uint64_t context) {
    if (unexpected_.empty() || !release_unexpected(context)) pop();
  }

 private:
  struct Kept {
    Record record;
    std::vector<std::byte> storage;
  };
  struct Backlog {
    std::list<Kept> records;
    size_t bytes = 0;
    int hold = -1;
  };
  // A sender that is far ahead polls our count, and then each change of it costs a cache miss. So
  // short data is released a few records at a time. What is kept back never makes the sender wait:
  // it is little, and does not cross the middle of the ring, which the longest payload may need.
  static constexpr uint64_t kReleasedAtOnce = 16;
  bool is_slight(const Slot& slot) const {
    if (slot.kind != Slot::kData || slot.bytes > capacity_ / 128) return false;
    size_t middle = capacity_ / 2;  // A detour may lie before the payload, and padding after it.
    return slot.bytes <= Slot::kInlineBytes || slot.ring_offset >= middle + kApart ||
           slot.ring_offset + slot.bytes + kApart <= middle;
  }
  void hold(uint64_t context, Backlog& backlog);
  void lift_hold(Backlog& backlog);
  bool peek_unexpected(uint64_t context, Record& record);
  bool release_unexpected(uint64_t context);

  Link* link_;
  const Segment* segment_;
  Channel* channel_;
  const std::byte *ring_, *common_ring_;
  size_t capacity_;
  size_t* unexpected_bytes_;  // Of all senders.
  int sender_;
  uint64_t taken_ = 0;
  bool expects_both_lines_ = false;  // Of a slot, as the last record had. They then miss at once.
  std::unordered_map<uint64_t, Backlog> unexpected_;  // By context; none is empty.
};

inline std::span<const Slot::Extent> extents_of(const Record& record) {
  return {reinterpret_cast<const Slot::Extent*>(record.payload),
          record.bytes / sizeof(Slot::Extent)};
}

}  // namespace tercet
