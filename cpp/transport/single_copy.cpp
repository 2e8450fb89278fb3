// Copying straight between processes, with no staging.
//
// The receiver reads. It posts what it is reading in the channel, cut into chunks, and takes those
// from the front. A sender with nothing else to do writes chunks from the back, so that data which
// flows one way is copied by two cores.
#include <bit>

#include "transport/transport.hpp"

namespace tercet {
namespace {

using Read = Channel::Read;

// A system call takes as long as copying some tens of KiB.
constexpr size_t kSmallestChunk = 64 << 10, kMostChunks = 4;

// The chunks that nobody has taken, with a serial number that a late sender cannot mistake.
struct Chunks {
  uint16_t front, back;
  uint32_t serial;
};
Chunks unpack(uint64_t word) { return std::bit_cast<Chunks>(word); }
uint64_t pack(Chunks chunks) { return std::bit_cast<uint64_t>(chunks); }

// With no target, it asks the sender to copy to the receiver's bounce buffer.
void post(Read& read, uint64_t context, uint64_t source, std::byte* target, size_t bytes,
          size_t chunk_bytes, uint16_t front) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  read.context.store(context, kRelaxed);
  read.source.store(source, kRelaxed);
  read.target.store(reinterpret_cast<uintptr_t>(target), kRelaxed);
  read.bytes.store(bytes, kRelaxed);
  read.chunk_bytes.store(chunk_bytes, kRelaxed);
  read.helped.store(0, kRelaxed);
  read.failed.store(0, kRelaxed);
  auto count = static_cast<uint16_t>((bytes + chunk_bytes - 1) / chunk_bytes);
  read.chunks.store(pack({front, count, unpack(read.chunks).serial + 1}));
}

}  // namespace

bool Transport::can_read(int peer) {
  if (segment_.is_remote(peer) || peer == rank_) return false;
  auto& access = segment_.channel(peer, rank_).read.access;
  if (access == Read::kUntried) {
    access = read_alone(peer, 0, nullptr, 0) ? Read::kAllowed : Read::kRefused;
  }
  return access == Read::kAllowed;
}

bool Transport::read(int peer, uint64_t context, uint64_t source, std::byte* target, size_t bytes,
                     bool may_be_idle) {
  if (bytes == 0) return true;
  ++activity_;
  bool asks = may_be_idle && !crowded() && bytes >= 2 * kSmallestChunk &&
              !is_awkward_copy(target, source, bytes);
  bool is_read = can_read(peer) && (asks ? read_together(peer, context, source, target, bytes)
                                         : read_alone(peer, source, target, bytes));
  if (has_taken_back(peer, context) || (!is_read && is_gone(peer))) return false;
  if (is_read) return true;
  // The kernel refuses some memory, such as a device's. This peer's data is staged from now on.
  segment_.channel(peer, rank_).read.access = Read::kRefused;
  return bounce(peer, context, source, target, bytes);
}

bool Transport::read_alone(int peer, uint64_t source, std::byte* target, size_t bytes) {
  const os::Process& process = segment_.block(peer).vitals.process;
  if (!is_awkward_copy(target, source, bytes))
    return os::read_process(process, source, target, bytes);
  // Arrays that were allocated one after the other lie just so. Each piece is read to a little
  // further on, and moved back while it is cached.
  constexpr size_t kPiece = 128 << 10, kShift = 2 << 10;
  for (size_t piece; (piece = std::min(kPiece, bytes - std::min(bytes, kShift))); bytes -= piece) {
    if (!os::read_process(process, source, target + kShift, piece)) return false;
    std::memmove(target, target + kShift, piece);
    source += piece, target += piece;
  }
  return os::read_process(process, source, target, bytes);
}

bool Transport::read_together(int peer, uint64_t context, uint64_t source, std::byte* target,
                              size_t bytes) {
  Read& read = segment_.channel(peer, rank_).read;
  size_t count = std::clamp<size_t>(bytes / (4 * kSmallestChunk), 2, kMostChunks);
  size_t chunk = os::round_up((bytes + count - 1) / count, 4096);
  post(read, context, source, target, bytes, chunk, 1);
  bool is_read = read_alone(peer, source, target, chunk);
  uint64_t word = read.chunks;
  for (Chunks left; left = unpack(word), left.front < left.back;) {
    size_t start = left.front++ * chunk;
    if (!read.chunks.compare_exchange_strong(word, pack(left))) continue;
    size_t length = std::min(chunk, bytes - start);
    is_read = is_read && read_alone(peer, source + start, target + start, length);
    word = read.chunks;
  }
  size_t start = unpack(word).back * chunk, given = (bytes + chunk - 1) / chunk - unpack(word).back;
  for (unsigned polls = 1; read.helped != given; ++polls) {
    if (polls % 1024 == 0 && (os::yield(), is_gone(peer))) return false;
    os::spin_pause();
  }
  if (!read.failed) return is_read;
  return is_read && read_alone(peer, source + start, target + start, bytes - start);
}

// The sender is waiting for this read or has a thread that is, so it soon answers.
bool Transport::bounce(int peer, uint64_t context, uint64_t source, std::byte* target,
                       size_t bytes) {
  Read& read = segment_.channel(peer, rank_).read;
  for (size_t done = 0, length; done < bytes; done += length) {
    length = std::min(bytes - done, sizeof own_block_->bounce);
    post(read, context, source + done, nullptr, length, length, 0);
    segment_.block(peer).doorbell.ring();
    while (!read.helped) {
      if (has_taken_back(peer, context) || is_gone(peer)) {
        post(read, context, source, nullptr, 0, 1, 0);  // Which leaves nothing to take.
        return false;
      }
      for (int other = 0; other < segment_.ranks(); ++other) help(other);  // They may be here too.
      os::yield();
    }
    std::memcpy(target + done, own_block_->bounce, length);
  }
  return true;
}

void Transport::help(int peer) {
  Read& read = segment_.channel(rank_, peer).read;
  uint64_t word = read.chunks;
  Chunks left = unpack(word);
  if (left.front >= left.back) return;
  size_t chunk = read.chunk_bytes, start = --left.back * chunk;
  uint64_t source = read.source + start, target = read.target;
  size_t bytes = std::min(chunk, read.bytes - start);
  if (abandonment(rank_, read.context) || has_left()) return;
  if (target && (!can_read(peer) || is_gone(peer))) return;
  if (!read.chunks.compare_exchange_strong(word, pack(left))) return;
  RankBlock& block = segment_.block(peer);
  if (!target) {
    std::memcpy(block.bounce, reinterpret_cast<void*>(source), bytes);
  } else if (!os::write_process(block.vitals.process, source, target + start, bytes)) {
    read.failed = 1;
  }
  ++read.helped;
  ++activity_;
}

const std::byte* Transport::heap_of(int peer, const Record& record) {
  size_t end = 0;
  for (auto& each : extents_of(record)) end = std::max<size_t>(end, each.offset + each.bytes);
  return heap_.of_peer(peer, end);
}

bool Transport::begin_write(int peer, uint64_t context) {
  own_block_->writing_to.store(peer + 1);
  if (!abandonment(peer, context)) return true;
  end_write();
  return false;
}

}  // namespace tercet
