// What a rank publishes about its recent calls, so that others can tell why they wait.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <string>

#include "transport/relaxed.hpp"

namespace tercet {

// A line of text, and the key that stands for it in journal entries.
struct Label {
  Label() = default;
  explicit Label(std::string line)
      : text(std::move(line)), key(text.empty() ? 0 : std::hash<std::string>{}(text) | 1) {}
  std::string text;
  uint64_t key = 0;
};

// Recent labels by key. Each has a set of a few cells, in which the oldest text makes room.
class LabelTable {
 public:
  bool has(uint64_t key) const { return cell_of(key) < kCells; }
  void note(uint64_t key, std::string_view text) {
    if (!key || has(key)) return;
    size_t cell = set_of(key) * kWays + turns_[set_of(key)]++ % kWays;
    keys_[cell].store(0, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_release);
    text = text.substr(0, kTextBytes - 1);
    relaxed::store_text(texts_[cell], text);
    relaxed::store(texts_[cell][text.size()], '\0');
    keys_[cell].store(key, std::memory_order_release);
  }

  // Empty if the text is gone.
  std::string find(uint64_t key) const {
    size_t cell = cell_of(key);
    if (cell == kCells) return {};
    std::string text = relaxed::load_text(texts_[cell], kTextBytes).c_str();
    std::atomic_thread_fence(std::memory_order_acquire);
    return keys_[cell].load(std::memory_order_relaxed) == key ? text : std::string();
  }

 private:
  static constexpr size_t kCells = 256, kWays = 8, kTextBytes = 376;
  static size_t set_of(uint64_t key) { return (key >> 56) / kWays; }
  size_t cell_of(uint64_t key) const {
    for (size_t way = 0, cell = set_of(key) * kWays; way < kWays; ++way, ++cell) {
      if (keys_[cell].load(std::memory_order_acquire) == key) return key ? cell : kCells;
    }
    return kCells;
  }
  std::atomic<uint64_t> keys_[kCells];
  uint8_t turns_[kCells / kWays];
  char texts_[kCells][kTextBytes];
};

// One operation. A user's call is one operation, or several where a header comes first.
struct Entry {
  static constexpr int64_t kRunning = -1, kComplete = -2;
  uint64_t context;
  uint64_t sequence;   // Counts the context's operations, from 1.
  uint64_t number;     // Counts the user's calls, from 1.
  uint64_t chain;      // A digest of this operation's signature and of all before it.
  uint64_t signature;  // The keys of two labels.
  uint64_t site;
  int64_t state;  // kRunning, kComplete, or the rank that it sleeps for.
};

// The owner writes and anyone reads, with no lock: a reader discards an entry that changes.
class Journal {
 public:
  static constexpr uint64_t kLength = 256;

  uint64_t append(const Entry& call) {
    uint64_t index = count_.load(std::memory_order_relaxed);
    put(index, call);
    return index;
  }

  // Makes this the latest entry. A mirror may skip some.
  void put(uint64_t index, const Entry& call) {
    Cell& entry = entries_[index % kLength];
    entry.stamp.store(0, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_release);
    copy(call, entry.call);
    entry.stamp.store(index + 1, std::memory_order_release);
    count_.store(index + 1, std::memory_order_release);
  }

  void set_state(uint64_t index, int64_t state) {
    Cell& entry = entries_[index % kLength];
    if (entry.stamp.load(std::memory_order_relaxed) != index + 1) return;
    std::atomic_ref(entry.call.state).store(state, std::memory_order_release);
  }

  uint64_t count() const { return count_.load(std::memory_order_acquire); }

  std::optional<Entry> at(uint64_t index) const {
    const Cell& entry = entries_[index % kLength];
    if (entry.stamp.load(std::memory_order_acquire) != index + 1) return std::nullopt;
    Entry call;
    copy(entry.call, call);
    std::atomic_thread_fence(std::memory_order_acquire);
    if (entry.stamp.load(std::memory_order_relaxed) != index + 1) return std::nullopt;
    return call;
  }

  // The latest operation of a context that is no later than `sequence`.
  std::optional<Entry> latest(uint64_t context, uint64_t sequence = UINT64_MAX) const {
    for (uint64_t index = count(); index-- > 0;) {
      auto call = at(index);
      if (!call || (call->context == context && call->sequence <= sequence)) return call;
    }
    return std::nullopt;
  }

  LabelTable signatures;
  LabelTable sites;

 private:
  struct alignas(64) Cell {
    std::atomic<uint64_t> stamp;
    Entry call;
  };
  static void copy(const Entry& from, Entry& to) {
    auto fields = [&](auto... each) { (relaxed::store(to.*each, relaxed::load(from.*each)), ...); };
    fields(&Entry::context, &Entry::sequence, &Entry::number, &Entry::chain, &Entry::signature,
           &Entry::site, &Entry::state);
    static_assert(sizeof(Entry) == 7 * sizeof(uint64_t), "every field must be copied");
  }

  std::atomic<uint64_t> count_;
  Cell entries_[kLength];
};

}  // namespace tercet
