// Sends, receives and probes, in both interfaces.
//
// In the mpi4py interface every message is a flat array, and a pickle is an array of bytes.
#include "python/method.hpp"
#include "python/pickles.hpp"
#include "python/regions.hpp"

namespace tercet {
namespace {

constexpr const char *kOwn = "tercet.runtime.data.status",
                     *kMpi = "tercet.integrations.mpi.misfits";
constinit Hook any{kOwn, "ANY"}, status_class{kOwn, "Status"};
constinit Hook check_peer[] = {{kOwn, "check_peer"}, {kMpi, "check_peer"}};
constinit Hook check_tag[] = {{kOwn, "check_tag"}, {kMpi, "check_tag"}};
constinit Hook refusal[] = {{"tercet.runtime.diagnose.messages", "refusal"},
                            {kMpi, "misfit_message"}};
constinit Hook formless{"tercet.runtime.diagnose.messages", "formless"};
constinit Hook read_message{"tercet.runtime.data.operands", "read_message"};
constinit Hook prepare_receive{"tercet.runtime.data.results", "prepare_receive"};

constexpr int kNobody = -2;
enum Flags { kObject = 1, kSynchronous = 2, kBuffered = 4, kReplaces = 8, kMatches = 16 };

// A rank, Transfer::kAnyPeer or kNobody.
int read_peer(Invocation& call, Parameter parameter) {
  nb::handle given = call[parameter];
  const bool sends = parameter == kDest;
  if (!call.is_mpi && call.context().has_counterpart) raise(formless());
  int64_t rank, size = call.context().peer_count;
  if (read_int(given, 0, size - 1, rank)) return rank;
  if (call.is_mpi ? read_int(given, -1, -1, rank) : given.is_none()) return kNobody;
  if (!sends && (call.is_mpi ? read_int(given, -2, -2, rank) : given.is(any.get())))
    return Transfer::kAnyPeer;
  return nb::cast<int>(check_peer[call.is_mpi](given, size, sends));
}

int64_t read_tag(Invocation& call, nb::handle given, bool sends) {
  int64_t tag;
  if (read_int(given, call.is_mpi && !sends ? -1 : 0, INT64_MAX, tag)) return tag;
  if (!sends && !call.is_mpi && given.is(any.get())) return Transfer::kAnyTag;
  return nb::cast<int64_t>(check_tag[call.is_mpi](given, sends));
}

void write_flat_form(Transfer& transfer, const Element& element) {
  if (transfer.form.size() != 3) transfer.form.resize(3);
  transfer.form[0] = kArray, transfer.form[2] = 1;
  transfer.form[1] = element.code == Element::kDescribed ? char{NPY_UINT8} : element.code;
}

void write_form(Transfer& transfer, const Operand& operand) {
  write_form(transfer.form, operand.kind, *operand.element, operand.shape);
  if (transfer.form.size() <= kLongestForm) return;
  refuse("the dtype takes more than 4 KiB to describe; use send_object");
}

// A small message that cannot go at once goes from a copy.
void guard_send(BoundRequest& request, Transfer& send, Span span, nb::handle array = {}) {
  if (!request.guards_inputs() || request.is_buffered || send.copies) return;
  send.copies = send.layout.bytes <= Guards::kCopiedBytes && !request.bound().engine.strict;
  if (!send.copies) request.guard(send.layout, span, array, false);
}

Span add_send(Invocation& call, BoundRequest& request) {
  int dest = read_peer(call, kDest);
  int64_t tag = read_tag(call, call[kTag], true);
  nb::handle x = call[kX];
  if (dest == kNobody) {
    if (!call.is_mpi && !x.is_none() && !(call.variant & kObject)) read_message(x);
    return {};
  }
  Transfer& send = request.add_transfer(Transfer::kSend, dest, tag);
  send.synchronous = call.variant & kSynchronous || request.bound().engine.strict;
  send.withdrawable = request.is_blocking || call[kSource];
  send.is_alone = request.is_blocking && (!call[kSource] || call.has(kTimeout));
  request.is_buffered = call.variant & kBuffered;
  Span span;
  if (call.variant & kObject) {
    bool borrows = false;
    send.layout = pickle(request, x, &borrows);
    // mpi4py lets the program change the object as soon as the call has returned.
    send.copies = borrows && call.is_mpi && !request.is_blocking;
    if (call.is_mpi) write_flat_form(send, Element::bytes());
    call.is_mpi ? void(send.form[0] = Transfer::kPickle)
                : void(send.form.assign(1, Transfer::kObject));
    if (borrows) guard_send(request, send, span);
  } else if (call.is_mpi) {
    Region region = read_block(x, false);
    send.layout = region.layout(request);
    write_flat_form(send, region.element());
    guard_send(request, send, span = region.span());
  } else {
    Operand operand;
    if (!read_plain(request, x, operand)) {
      nb::object read = read_message(x);
      operand = operand_of(request, read[0], Kind(nb::cast<int>(read[1])));
    }
    send.layout = operand.layout;
    write_form(send, operand);
    guard_send(request, send, span = operand.span(), as_object(operand.array));
  }
  request.bytes += send.layout.bytes;
  return span;
}

// Raises if a receive has not taken its message, or in the mpi4py interface has had to drop it.
void check_receive(BoundRequest& request, bool is_refused = false) {
  const Transfer& receive = *request.receive;
  if (!request.is_mpi && request.bound().has_counterpart) raise(formless());  // Posted before.
  bool is_dropped = receive.wants == Transfer::kUpTo && receive.memory;
  if (receive.state == Transfer::kDone && !is_dropped && !is_refused) return;
  bool has_out = receive.wants == Transfer::kOwnForm || receive.wants == Transfer::kUpTo;
  int source = request.bound().rank_of(receive.met.source);
  if (receive.state == Transfer::kNoMemory) {
    raise(PyExc_MemoryError,
          "no memory is left for the message from rank {} with tag {}, of {:,} bytes", source,
          receive.met.tag, receive.met.bytes);
  }
  raise(refusal[request.is_mpi](
      source, receive.met.tag, bytes_of(receive.met.form), receive.met.bytes,
      has_out ? bytes_of(receive.form) : nb::object(nb::none()), receive.layout.bytes));
}

nb::object received_into(BoundRequest& request) {
  check_receive(request);
  return request.finisher ? request.finisher() : request.value ? request.value : nb::none();
}

nb::object received_array(BoundRequest& request) {
  check_receive(request);
  Transfer& receive = *request.receive;
  Thread::current().bytes += receive.met.bytes;
  return value_of(receive.met.form, std::move(receive.memory), receive.met.bytes, nb::none());
}

// As in mpi4py, an empty message is None.
nb::object received_object(BoundRequest& request) {
  Transfer& receive = *request.receive;
  const std::string& form = receive.met.form;
  check_receive(request, form.size() > 1 && family_of(form[1]) && receive.met.bytes);
  Thread::current().bytes += receive.met.bytes;
  return receive.met.bytes ? unpickle(request, std::move(receive.memory), receive.met.bytes)
                           : nb::none();
}

// A matched probe takes its message at once.
nb::object received_message(BoundRequest& request) {
  static constinit Hook taken{"tercet.integrations.mpi.matched", "taken"};
  if (!request.receive) return taken();
  check_receive(request);
  Transfer& receive = *request.receive;
  return taken(array_of(std::move(receive.memory), receive.met.bytes), bytes_of(receive.met.form),
               request.bound().rank_of(receive.met.source), receive.met.tag);
}

Span add_receive(Invocation& call, BoundRequest& request, nb::handle given_tag, nb::handle out) {
  call.check_status();
  int source = read_peer(call, kSource);
  int64_t tag = read_tag(call, given_tag, false);
  const bool has_out = !(call.variant & (kObject | kMatches)) && (call.is_mpi || !out.is_none());
  Operand operand;
  if (has_out && !call.is_mpi) {
    request.value = nb::borrow(out);
    if (!read_plain_output(request, out, operand)) {
      nb::object made = prepare_receive(out);
      operand = operand_of(request, made[0]);
      if (source != kNobody) request.finisher = made[1];
    }
  }
  if (call.variant & kMatches) request.finish = received_message;
  if ((request.has_no_source = source == kNobody)) return {};
  Transfer& receive = *(request.receive = &request.add_transfer(Transfer::kReceive, source, tag));
  Span span;
  if (!has_out) {
    receive.wants =
        call.variant & kObject && !call.is_mpi ? Transfer::kAnyObject : Transfer::kAnyArray;
    if (!request.finish) request.finish = call.variant & kObject ? received_object : received_array;
    return span;
  }
  if (call.is_mpi) {
    Region region = read_block(out, true);
    receive.layout = region.layout(request);
    receive.wants = Transfer::kUpTo;
    write_flat_form(receive, region.element());
    span = region.span();
  } else {
    receive.layout = operand.layout;
    receive.takes_shorter = request.bound().takes_shorter;
    write_form(receive, operand);
    span = operand.span();
  }
  request.bytes += receive.layout.bytes;
  request.finish = received_into;
  return span;
}

nb::object send(Invocation& call) {
  add_send(call, call.begin(false));
  return {};
}

nb::object receive(Invocation& call) {
  if (call.is_mpi && call.variant == kObject && call.mode == Mode::kBlocking && call.has(kX) &&
      PyErr_WarnEx(PyExc_UserWarning, "recv needs no buf: it takes an object of any size", 1)) {
    throw nb::python_error();
  }
  BoundRequest& request = call.begin(false);
  add_receive(call, request, call[kTag], call[call.is_mpi ? kX : kOut]);
  // mpi4py's irecv leaves the pickle in its buffer.
  if (call.is_mpi && call.variant == kObject && request.receive && call.has(kX) &&
      PyObject_CheckBuffer(call[kX].ptr())) {
    Region region = read_block(call[kX], true);
    request.late.out = region.layout(request);
    request.finish = [](BoundRequest& request) {
      const Transfer& receive = *request.receive;
      if (receive.memory && receive.met.bytes <= request.late.out.bytes)
        request.late.out.write(0, receive.met.bytes, receive.memory.get());
      return received_object(request);
    };
  }
  return {};
}

nb::object exchange(Invocation& call) {
  BoundRequest& request = call.begin(false);
  Span sent = add_send(call, request);
  Span room = add_receive(call, request, call[call.is_mpi || call.has(kRecvTag) ? kRecvTag : kTag],
                          call[call.variant & kReplaces ? kX : kOut]);
  if (meet(sent, room)) request.transfers[0].copies = true, request.guards.clear();
  return {};
}

nb::object probed(BoundRequest& request) {
  if (request.is_mpi) return nb::bool_(true);
  nb::object status = status_class();
  request.report(status);
  return status;
}

nb::object probe(Invocation& call) {
  if (call.variant & kMatches) return receive(call);
  BoundRequest& request = call.begin(false);
  call.check_status();
  int source = read_peer(call, kSource);
  int64_t tag = read_tag(call, call[kTag], false);
  request.has_no_source = source == kNobody;
  if (source != kNobody) request.receive = &request.add_transfer(Transfer::kProbe, source, tag);
  request.finish = probed;
  return {};
}

// A miss makes no request, except now and then in the mpi4py interface, to notice a lost peer.
nb::object probe_once(Invocation& call) {
  BoundContext& context = call.context();
  call.check_status();
  int source = read_peer(call, kSource);
  Address wanted{source < 0 ? source : context.members[source], read_tag(call, call[kTag], false)};
  nb::object miss =
      call.is_mpi && !(call.variant & kMatches) ? nb::object(nb::bool_(false)) : nb::none();
  if (source != kNobody && !context.core().probe(context.id, wanted) &&
      !(call.is_mpi && context.core().is_due_for_examining())) {
    return step_aside(context.core()), miss;
  }
  probe(call);
  BoundRequest& request = call.request();
  Request* self = &request;
  request.start();
  if (!request.is_over() && !BoundRequest::poll({&self, 1}) && request.withdraw(*request.receive))
    return miss;
  request.wait(INFINITY);
  return request.outcome(call[kStatus]);
}

nb::object received_all(BoundRequest& request) {
  static constinit Hook misfit{kMpi, "misfit_share"};
  nb::list objects;
  for (Transfer& each : request.transfers.from(0)) {
    if (each.role == Transfer::kSend) continue;
    if (each.wants == Transfer::kAnyArray && each.met.form[0] == Transfer::kPickle) {
      objects.append(unpickle(request, std::move(each.memory), each.met.bytes));
    } else if (each.memory) {
      raise(misfit(request.origin->method->text, request.bound().rank_of(each.peer), each.met.bytes,
                   uint8_t(each.met.form[1]), each.layout.bytes, uint8_t(each.form[1])));
    }
  }
  return request.finisher ? request.finisher() : objects.size() ? nb::object(objects) : nb::none();
}

// Any number of messages as one request. Each is (peer, tag, region or object). `op` gives the
// result, which is otherwise the objects received.
nb::object exchange_all(Invocation& call) {
  BoundRequest& request = call.begin(false);
  for (bool sends : {true, false}) {
    for (nb::handle each : call[sends ? kX : kOut]) {
      Transfer& transfer =
          request.add_transfer(sends ? Transfer::kSend : Transfer::kReceive,
                               nb::cast<int>(item(each, 0)), nb::cast<int64_t>(item(each, 1)));
      transfer.withdrawable = request.is_blocking;
      transfer.wants = call.variant ? Transfer::kAnyArray : Transfer::kUpTo;
      write_flat_form(transfer, Element::bytes());
      if (bool borrows; call.variant && sends) {
        transfer.layout = pickle(request, item(each, 2), &borrows);
        transfer.form[0] = Transfer::kPickle;
      } else if (!call.variant && !item(each, 2).is_none()) {
        const Region& region = nb::cast<const Region&>(item(each, 2));
        transfer.layout = region.layout(request);
        write_flat_form(transfer, region.element());
      }
      request.bytes += transfer.layout.bytes;
    }
  }
  if (call.has(kOp)) request.finisher = nb::borrow(call[kOp]);
  request.finish = received_all;
  return {};
}

const Definitions definitions{{"MPI.exchange", exchange_all},
                              {"MPI.exchange_objects", exchange_all, kObject},
                              {"send MPI.Send", send},
                              {"ssend MPI.Ssend", send, kSynchronous},
                              {"MPI.Bsend", send, kBuffered},
                              {"send_object MPI.send", send, kObject},
                              {"MPI.ssend", send, kObject | kSynchronous},
                              {"MPI.bsend", send, kObject | kBuffered},
                              {"recv MPI.Recv", receive},
                              {"recv_object MPI.recv", receive, kObject},
                              {"sendrecv MPI.Sendrecv", exchange},
                              {"MPI.Sendrecv_replace", exchange, kReplaces},
                              {"MPI.sendrecv", exchange, kObject},
                              {"probe MPI.Probe", probe},
                              {"iprobe MPI.Iprobe", probe_once},
                              {"MPI.Mprobe", probe, kMatches},
                              {"MPI.Improbe", probe_once, kMatches}};

}  // namespace
}  // namespace tercet
