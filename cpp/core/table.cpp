#include "core/table.hpp"

#include <algorithm>
#include <atomic>
#include <map>

namespace tercet {

void Table::index() {
  static std::atomic<uint64_t> last_serial;
  serial = ++last_serial;
  for (size_t block = 0; block < blocks.size(); ++block) {
    pieces.at(blocks[block].piece).blocks.push_back(block);
  }
  output_places.assign(blocks.size(), -1);
  for (size_t at = 0; at < output_blocks.size(); ++at) {
    output_places.at(output_blocks[at]) = input_blocks.size() + at;
  }

  repeats.resize(rows.size() + 1);
  std::map<int, Swap> traffic;
  for (size_t at = 0; at < rows.size(); ++at) {
    const Instruction& row = rows[at];
    if (row.code != Instruction::kSend && row.code != Instruction::kReceive) continue;
    bool sends = row.code == Instruction::kSend;
    repeats[at] = sends && at && rows[at - 1].code == Instruction::kSend &&
                  std::ranges::equal(parts(rows[at - 1]), parts(row));
    Swap& swap = traffic[row.subject];
    swap.peer = row.subject;
    for (Part part : parts(row)) (sends ? swap.sent : swap.received).push_back(part.block);
  }
  for (auto& [peer, swap] : traffic) {
    if (!swap.sent.empty() && !swap.received.empty()) swaps.push_back(std::move(swap));
  }
}

}  // namespace tercet
