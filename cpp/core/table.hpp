// A lowered schedule: one rank's work, for any size. tercet/runtime/compile/table.py defines it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace tercet {

struct Instruction {
  enum Code : int32_t { kSend, kSettle, kReceive, kFold, kRelease };
  Code code;
  int32_t subject;  // A peer, or for kFold the place to write.
  int32_t detail;   // kSend: whether it may be read. kSettle and kReceive: a row. kFold: a block.
  int32_t first, count;  // Its operands.
  int32_t is_final;  // kFold: nothing reads the target afterwards. kReceive: open to its sender.
  int32_t forward;   // kFold: the kSend that can go in the same pass, or 0.
};

struct Table {
  // What one rank contributes or gets; or the whole vector, where a collective has no such pieces.
  struct Piece {
    int32_t source, target;  // Its position in this rank's input and result, or -1.
    std::vector<int32_t> blocks = {};
  };
  // One of `count` equal parts of a lane, which is the share of a piece between two fractions.
  struct Block {
    int64_t piece, from_above, from_below, to_above, to_below, index, count;
  };
  // The blocks that go to a peer and come from it, where there are both.
  struct Swap {
    int peer;
    std::vector<int32_t> sent, received;
  };
  // What a kSend, kReceive or kRelease moves.
  struct Part {
    int32_t block, place;
    bool operator==(const Part&) const = default;
  };

  std::span<const Part> parts(const Instruction& row) const {
    return {reinterpret_cast<const Part*>(operands.data() + row.first), size_t(row.count)};
  }
  // Works out the fields below `digest`.
  void index();

  std::vector<Instruction> rows;
  std::vector<int32_t> operands;
  std::vector<Piece> pieces;
  std::vector<Block> blocks;
  // Places are numbered: inputs, outputs, scratch, then the parts of arrived messages.
  std::vector<int32_t> input_blocks, output_blocks;
  int32_t scratch_places, places;
  size_t slice_bytes;  // How much of each block one pass over the rows handles.
  uint64_t digest;     // Of the schedule.

  uint64_t serial = 0;  // Unlike its address, this is never that of an earlier table.
  std::vector<int32_t> output_places = {};  // By block, or -1.
  // By row: whether it is a kSend of the very same data as the row before.
  std::vector<char> repeats = {};
  std::vector<Swap> swaps = {};
};

}  // namespace tercet
