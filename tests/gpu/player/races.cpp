// Finds races: two threads use one element, not both by reading and not both atomically, and no
// barrier lies between them. Which thread ran first does not matter to that.
#include <stdint.h>
#include <sys/mman.h>

namespace player {
namespace {
// A phase is the run of a block from one barrier to the next. Phases are numbered on through all
// launches, so that the marks of an earlier launch need not be wiped.
struct Mark { uint32_t thread : 10, atomic : 1, phase : 21; };
constexpr uint32_t PHASES = 1 << 21;
uint32_t phase, first_of_block, first_of_launch;

// Of all the threads that read an element, or add to it, two suffice: one of them is not the writer.
struct Cell { Mark writer, latest, other; };
struct Span { uintptr_t start, size; int shift, argument; Cell* cells; };
constexpr int SHARED = -1, MOST_SPANS = 64;
constexpr size_t MOST_SHARED = 48 << 10, KEPT_CELLS = 4 << 20;
Span spans[MOST_SPANS];
int span_count;
Cell* arena;
size_t arena_size, arena_used;

void add_span(uintptr_t start, size_t size, size_t item_size, int argument) {
  if (span_count == MOST_SPANS || arena_used + size / item_size > arena_size)
    fail("too many arrays, or too much shared memory");
  spans[span_count++] = {start, size, __builtin_ctzl(item_size), argument, arena + arena_used};
  arena_used += size / item_size;
}

void drop_arena() {
  if (arena) munmap(arena, arena_size * sizeof(Cell));
  arena = nullptr;
  arena_size = phase = 0;
}

// Each row of `watched` holds a start, a size, the size of an element and an argument's number.
void start_watching(const size_t (*watched)[4], int count) {
  size_t cells = MOST_SHARED;
  for (int i = 0; i < count; ++i) cells += watched[i][1] / watched[i][2];
  if (cells > arena_size || phase > PHASES / 2) {
    drop_arena();
    size_t size = cells > KEPT_CELLS ? cells : KEPT_CELLS;
    int sparse = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* memory = mmap(nullptr, size * sizeof(Cell), PROT_READ | PROT_WRITE, sparse, -1, 0);
    if (memory == MAP_FAILED) fail("no memory to look for races");
    arena = static_cast<Cell*>(memory);
    arena_size = size;
  }
  arena_used = span_count = 0;
  first_of_launch = phase + 1;
  for (int i = 0; i < count; ++i)
    add_span(watched[i][0], watched[i][1], watched[i][2], watched[i][3]);
}

void stop_watching() {
  if (arena_size > KEPT_CELLS) drop_arena();
}

void next_phase() {
  if (++phase == PHASES) fail("too many blocks and barriers to look for races");
}

void next_block() {
  next_phase();
  first_of_block = phase;
}

bool is_of_another_block(Mark mark, const Span& span) {
  return span.argument != SHARED && mark.phase >= first_of_launch && mark.phase < first_of_block;
}

bool is_concurrent(Mark mark, const Span& span) {
  return mark.phase == phase ? mark.thread != threadIdx.x : is_of_another_block(mark, span);
}

[[noreturn]] void race(const Span& span, size_t index, Access access, const char* earlier) {
  const char* now = access == READ ? "reads" : access == WRITE ? "writes" : "adds to";
  if (span.argument == SHARED)
    fail("a barrier is missing: a thread %s element %zu of shared memory, which another %s",
         now, index, earlier);
  fail("a race: a thread %s element %zu of argument %d, which another %s",
       now, index, span.argument, earlier);
}

void visit(const Span& span, size_t index, Access access) {
  Cell& cell = span.cells[index];
  Mark now = {threadIdx.x, access == ATOMIC, phase};
  if (is_concurrent(cell.writer, span)) race(span, index, access, "writes");
  if (span.argument == SHARED && access != WRITE && cell.writer.phase < first_of_block)
    fail("element %zu of shared memory is read before it is written; is a barrier missing?", index);
  const Mark sharers[] = {cell.latest, cell.other};
  for (Mark mark : sharers)
    if ((access == WRITE || mark.atomic != now.atomic) && is_concurrent(mark, span))
      race(span, index, access, mark.atomic ? "adds to" : "reads");
  if (access == WRITE) {
    cell.writer = now;
    return;
  }
  if (is_concurrent(cell.latest, span) && !is_of_another_block(cell.other, span))
    cell.other = cell.latest;
  cell.latest = now;
}
}  // namespace

void note(const void* element, Access access) {
  for (int i = 0; i < span_count; ++i) {
    uintptr_t offset = uintptr_t(element) - spans[i].start;
    if (offset < spans[i].size) return visit(spans[i], offset >> spans[i].shift, access);
  }
}

void share(const void* start, size_t size, size_t item_size) {
  for (int i = 0; i < span_count; ++i)
    if (spans[i].start == uintptr_t(start)) return;
  add_span(uintptr_t(start), size, item_size, SHARED);
}
}  // namespace player
