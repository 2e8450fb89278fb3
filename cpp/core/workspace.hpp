// Gives each place of a table its address, one slice at a time.
//
// A block that lies in the caller's memory in working form is used where it is. Any other is
// loaded into scratch before the slice and stored after it, which covers strided and byte-swapped
// arrays, dicts of arrays, and every conversion that a reduction needs.
#pragma once

#include <tuple>

#include "core/call.hpp"

namespace tercet {

// A piece's length in bytes and its type, as they travel.
using Stamp = uint64_t;

class Workspace {
 public:
  void start(Call& call);
  // Opens the next slice, or the first.
  void open_slice();
  // Returns whether it was the last.
  bool close_slice();
  bool is_first_slice() const { return start_ == 0; }
  // Lets go of what is not worth keeping for the next call.
  void finish() { copy_.reset(); }

  Stamp stamp_of(int32_t block) const {
    const Piece& piece = pieces_[table_->blocks[block].piece];
    return piece.length << 16 | piece.type;
  }
  // Takes the length of a block's piece from its sender, in the first slice.
  void learn(int32_t block, Stamp stamp);

  std::byte*& place(int32_t index) { return places_[index]; }
  bool is_scratch(int32_t index) const { return places_[index] == scratch(index); }
  // The working bytes of a whole block, and of the longest.
  size_t whole_bytes(int32_t block) const { return extents_[block].length * working_size_; }
  size_t longest_bytes() const { return longest_ * working_size_; }
  // Elements of a block in the open slice.
  size_t count(int32_t block) const {
    return std::clamp<int64_t>(extents_[block].length - start_, 0, width_);
  }
  size_t bytes(int32_t block) const { return count(block) * working_size_; }
  // How far into each block the open slice starts.
  size_t slice_offset() const { return start_ * working_size_; }
  // The result, if it is one aligned run in working form; or null.
  std::byte* result() const;
  std::byte* result_of(int32_t block) const {
    return piece_of(block).target.plain + extents_[block].start * item_size_;
  }

  // Staging that comes from far away passes through memory, and then a result is better kept out
  // of the cache sooner.
  void note_far_peer() { is_far_ = true; }
  // Whether results go straight to the caller's memory, and are too large to stay in the cache.
  bool streams() const;

 private:
  struct Piece {
    Layout source, target;
    int64_t length;  // In elements; -1 until it is known.
    uint16_t type;
  };
  struct Extent {
    int64_t start, length;  // Within its piece.
  };

  const Piece& piece_of(int32_t block) const { return pieces_[table_->blocks[block].piece]; }
  void copy_input();
  void size(int32_t piece, int64_t length, uint16_t type);
  void place_output(int32_t block, size_t place);
  std::byte* direct(const Layout& layout, int32_t block) const;
  size_t offset_of(int32_t block) const { return (extents_[block].start + start_) * item_size_; }
  std::byte* scratch(size_t index) const { return scratch_.get() + index * place_bytes_; }
  void load(int32_t block, std::byte* target);
  void store(int32_t block, const std::byte* source);

  Call* call_ = nullptr;
  const Table* table_ = nullptr;
  // What `extents_` were last worked out for, if the pieces were even: most calls repeat.
  std::tuple<uint64_t, size_t, bool> sized_for_{};
  size_t item_size_ = 1, working_size_ = 1;
  int64_t slice_ = 0, start_ = 0, width_ = 0, longest_ = 0;
  size_t result_bytes_ = 0;
  bool is_far_ = false;
  std::vector<Piece> pieces_;
  std::vector<Extent> extents_;
  std::vector<std::byte*> places_;
  os::Memory scratch_;  // Kept between operations; used pages alone count.
  os::Memory copy_;     // Of the input.
  size_t scratch_bytes_ = 0, place_bytes_ = 0, conversion_place_ = 0;
};

}  // namespace tercet
