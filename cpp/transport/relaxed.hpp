// Access to memory that one thread writes while others may read it.
//
// A plain access would be a data race even where the reader then discards what it saw, and a
// compiler may repeat or split it. These order nothing, and so cost what plain accesses do.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace tercet::relaxed {

template <class Word>
Word load(const Word& word) {
  return std::atomic_ref(const_cast<Word&>(word)).load(std::memory_order_relaxed);
}

template <class Word>
void store(Word& word, Word value) {
  std::atomic_ref(word).store(value, std::memory_order_relaxed);
}

inline std::string load_text(const char* source, size_t length) {
  std::string text(length, 0);
  for (char& letter : text) letter = load(*source++);
  return text;
}

inline void store_text(char* target, std::string_view text) {
  for (char letter : text) store(*target++, letter);
}

// A total with one writer at a time, which therefore needs no locked instruction.
struct Counter {
  uint64_t value;
  operator uint64_t() const { return load(value); }
  void set(uint64_t total) { store(value, total); }
  void operator+=(uint64_t amount) { set(load(value) + amount); }
  void operator++() { *this += 1; }
};

}  // namespace tercet::relaxed
