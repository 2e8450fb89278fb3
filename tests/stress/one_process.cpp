// Lets the ranks of a job be threads of one process. Only the thread sanitizer's build links it.
//
// The sanitizer knows memory by its address. Ranks that each mapped the job's file would seem to
// share nothing, so here they all use one mapping. Its length is threads.py's limit on files.
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>

// The linker's --wrap sends calls of these three functions of transport/system.hpp here.
std::byte* real_map(int, uint64_t, size_t) asm("__real__ZN6tercet2os3mapEimm");
std::byte* map_once(int, uint64_t, size_t) asm("__wrap__ZN6tercet2os3mapEimm");
void real_unmap(std::byte*, size_t) asm("__real__ZN6tercet2os5unmapEPSt4bytem");
void unmap_unless_shared(std::byte*, size_t) asm("__wrap__ZN6tercet2os5unmapEPSt4bytem");
bool real_is_alive(int, int) asm("__real__ZN6tercet2os18shows_sign_of_lifeEii");
bool is_alive(int, int) asm("__wrap__ZN6tercet2os18shows_sign_of_lifeEii");

namespace {

const bool ranks_are_threads = std::getenv("TERCET_TEST_RANKS_AS_THREADS") != nullptr;

std::mutex mutex;
std::map<ino_t, std::byte*> files;

}  // namespace

std::byte* map_once(int fd, uint64_t offset, size_t bytes) {
  if (!ranks_are_threads) return real_map(fd, offset, bytes);
  struct stat file;
  rlimit largest;
  if (fstat(fd, &file) != 0 || getrlimit(RLIMIT_FSIZE, &largest) != 0) std::abort();
  std::lock_guard guard(mutex);
  std::byte*& start = files[file.st_ino];
  if (!start && !(start = real_map(fd, 0, largest.rlim_cur))) std::abort();
  return start + offset;
}

void unmap_unless_shared(std::byte* address, size_t bytes) {
  if (!ranks_are_threads) real_unmap(address, bytes);
}

// A process cannot see its own locks, and a thread does not die alone.
bool is_alive(int fd, int index) { return ranks_are_threads || real_is_alive(fd, index); }
