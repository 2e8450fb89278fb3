#include "transport/mpi.hpp"

#include <cstring>
#include <deque>
#include <stdexcept>
#include <utility>

namespace tercet {
namespace {

// Receives are posted ahead, for any source, so that a frame needs one message and one poll. MPI
// fills them in the order posted, and we take them in that order.
constexpr size_t kPostedReceives = 2;
// A frame up to this long is copied out, so that it does not keep room for the longest.
constexpr size_t kCopiedBytes = 16 << 10;
constexpr size_t kSendsBeforeReaping = 8;
constexpr int kTag = 0;

template <class Handle>
class Mpi final : public Carrier {
 public:
  explicit Mpi(const MpiBinding& binding)
      : isend_(reinterpret_cast<Start>(binding.isend)),
        irecv_(reinterpret_cast<Start>(binding.irecv)),
        test_(reinterpret_cast<decltype(test_)>(binding.test)),
        cancel_(reinterpret_cast<decltype(cancel_)>(binding.cancel)),
        wait_(reinterpret_cast<decltype(wait_)>(binding.wait)),
        communicator_(Handle(binding.communicator)),
        byte_(Handle(binding.byte)),
        any_source_(binding.any_source) {}

  void send(int peer, FramePtr frame) override {
    if (sends_.size() >= kSendsBeforeReaping) reap();
    Pending& send = sends_.emplace_back(std::move(frame), peer);
    if (isend_(send.frame.get(), send.frame->size(), byte_, peer, kTag, communicator_,
               &send.request) != 0) {
      sends_.pop_back();
      lost_.push_back(peer);
    }
  }

  FramePtr receive() override {
    post_receives();  // Only now, so that whoever waited for the last frame did not pay for this.
    if (has_failed_ || !is_over(receives_.front())) {
      reap();
      return nullptr;
    }
    FramePtr frame = std::move(receives_.front().frame);
    receives_.pop_front();
    if (has_failed_) return nullptr;
    if (frame->bytes > kCopiedBytes) return frame;
    FramePtr copy = new_frame(frame->bytes);
    std::memcpy(copy.get(), frame.get(), frame->size());
    return copy;
  }

  std::vector<int> take_lost() override { return std::exchange(lost_, {}); }

  bool is_sending() override {
    reap();
    return !sends_.empty();
  }

  void close() override {
    for (Pending& receive : receives_) {
      cancel_(&receive.request);
      wait_(&receive.request, status_);
    }
    receives_.clear();
    for (Pending& send : sends_) (void)send.frame.release();  // MPI may yet read it.
    sends_.clear();
  }

 private:
  using Start = int (*)(void*, int, Handle, int, int, Handle, Handle*);
  struct Pending {
    Pending(FramePtr frame_, int peer_) : frame(std::move(frame_)), peer(peer_) {}
    FramePtr frame;
    int peer;
    Handle request{};
  };

  void post_receives() {
    while (receives_.size() < kPostedReceives && !has_failed_) {
      Pending& receive = receives_.emplace_back(new_frame(Frame::kLongestPayload), -1);
      if (irecv_(receive.frame.get(), sizeof(Frame) + Frame::kLongestPayload, byte_, any_source_,
                 kTag, communicator_, &receive.request) != 0) {
        receives_.pop_back();
        fail(-1);
      }
    }
  }

  bool is_over(Pending& pending) {
    int done = 0;
    if (test_(&pending.request, &done, status_) == 0) return done;
    fail(pending.peer);
    return true;
  }

  void fail(int peer) {
    has_failed_ |= peer < 0;
    lost_.push_back(peer);
  }

  // One that is slow goes to the back, so that it keeps no other's memory.
  void reap() {
    while (!sends_.empty() && is_over(sends_.front())) sends_.pop_front();
    if (sends_.size() < 2) return;
    sends_.push_back(std::move(sends_.front()));
    sends_.pop_front();
  }

  const Start isend_, irecv_;
  int (*const test_)(Handle*, int*, void*);
  int (*const cancel_)(Handle*);
  int (*const wait_)(Handle*, void*);
  const Handle communicator_, byte_;
  const int any_source_;
  uint64_t status_[16];  // Larger than any MPI's status, and never read.
  std::deque<Pending> sends_, receives_;
  std::vector<int> lost_;
  bool has_failed_ = false;
};

}  // namespace

std::shared_ptr<Carrier> mpi_carrier(const MpiBinding& binding) {
  if (binding.handle_bytes == sizeof(int)) return std::make_shared<Mpi<int>>(binding);
  if (binding.handle_bytes == sizeof(void*)) return std::make_shared<Mpi<void*>>(binding);
  throw std::invalid_argument("this MPI's handles are neither integers nor pointers");
}

}  // namespace tercet
